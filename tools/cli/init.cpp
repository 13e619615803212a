// The commands that hand out files which are built into the program: `init` and `schema`.
#include <filesystem>

#include "embedded/starter.hpp"
#include "sim/input/json/node.hpp"
#include "sim/input/schema.hpp"
#include "sim/report/escape.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

namespace fs = std::filesystem;

/// The name by which the starter refers to it.
constexpr std::string_view schema_file = "scenario.schema.json";

bool is_taken(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

std::string starter_called(const std::string& name) {
  constexpr std::string_view own_name = R"("quickstart")";
  std::string text = embedded::starter;
  return text.replace(text.find(own_name), own_name.size(), Node::of(name).dump());
}

}  // namespace

ExitStatus init_command(const std::string& path) {
  if (path == "-") {
    write_whole("", starter_called("scenario"));
    return ExitStatus::Passed;
  }
  std::error_code error;
  const fs::path file =
      path.ends_with('/') || fs::is_directory(path, error) ? fs::path(path) / "scenario.json" : fs::path(path);
  if (path.empty() || path.ends_with(".schema.json")) refuse("init needs a file's name, and not a schema's");
  if (is_taken(file)) refuse("{} exists already, and is left as it is; name another file", file.string());
  // If this fails, the write says why.
  if (file.has_parent_path()) fs::create_directories(file.parent_path(), error);
  write_whole(file, starter_called(file.stem()));

  std::string written = printable(file.string());
  if (const fs::path schema = file.parent_path() / schema_file; !is_taken(schema)) {
    write_whole(schema, scenario_schema());
    written += fmt::format(", and {} for your editor", printable(schema.string()));
  }
  write_whole("", fmt::format("Wrote {}. Check it with:\n  shardsim run {}\n", written, shell_path(file)));
  return ExitStatus::Passed;
}

ExitStatus schema_command() {
  write_whole("", scenario_schema());
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
