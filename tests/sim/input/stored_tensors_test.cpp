#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// A safetensors file with `small`, which is [1.5, 2.5], and `large`, which is 1 GiB that takes no room on the disk.
class StoredFile {
 public:
  StoredFile() {
    const std::string header = R"({"small": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
                                   "large": {"dtype": "F32", "shape": [268435456], "data_offsets": [8, 1073741832]}})";
    const uint64_t length = header.size();
    const std::array values{1.5F, 2.5F};
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(&length), sizeof length)
        .write(header.data(), std::ssize(header))
        .write(reinterpret_cast<const char*>(values.data()), sizeof values);
    std::filesystem::resize_file(path, std::filesystem::file_size(path) + (1U << 30U));
  }
  ~StoredFile() {
    std::error_code gone;
    std::filesystem::remove(path, gone);
  }

  Scenario scenario(std::string_view step) const {
    const std::string text = fmt::format(R"j({{"mesh": {{"shape": 2}}, "steps": [{1}], "tensors": {{
        "small": {{"shape": 2, "placements": "S(0)", "file": "{0}"}},
        "large": {{"shape": 268435456, "placements": "S(0)", "file": "{0}"}}}}}})j",
                                         path.string(), step);
    return read_scenario(Node::parse(text, "f.json"), "f");
  }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("shardsim-{}.safetensors", getpid());
};

constexpr std::string_view uses_small = R"({"op": "neg", "in": "small", "out": "y", "expect": {"data": [-1.5, -2.5]}})";
constexpr std::string_view uses_large = R"({"op": "slice", "in": "large", "out": "y", "args": {"end": 2}})";

TEST_CASE("a stored tensor counts in the estimate of memory only if it is used", "[input]") {
  const StoredFile file;
  const ScenarioSettings tight{{.max_memory = 100 << 20}};
  CHECK(first_failure(run_scenario(file.scenario(uses_small), *make_simulator(), tight)) == "none");
  CHECK_THROWS_WITH(run_scenario(file.scenario(uses_large), *make_simulator(), tight),
                    mentions("the limit is 100 MiB"));
  // Its shards alone would fit: the whole tensor, as it is read, is what does not.
  const Scenario only_loaded = file.scenario(R"({"op": "check", "in": "large", "expect": {"equals": "small"}})");
  CHECK_THROWS_WITH(run_scenario(only_loaded, *make_simulator(), {{.reference = false, .max_memory = 1.5 * (1 << 30)}}),
                    mentions("needs about 2 GiB"));
}

TEST_CASE("a stored tensor is read when it is run, and never with shapes only", "[input]") {
  const StoredFile file;
  const Scenario scenario = file.scenario(uses_small);
  std::filesystem::remove(file.path);
  const ScenarioResult planned = run_scenario(scenario, *make_simulator(), {{.shapes_only = true}});
  CHECK(planned.passed());
  CHECK(planned.memory.at(0).peak_bytes == (1 << 29) + 4 + 4);
  CHECK_THROWS_WITH(run_scenario(scenario, *make_simulator(), {}), mentions("steps[0]: ") && mentions("cannot read"));
}

}  // namespace

}  // namespace shardsim::internal
