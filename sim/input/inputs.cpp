#include "sim/input/inputs.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "core/base/text.hpp"
#include "sim/input/json/document.hpp"
#include "sim/model/findings.hpp"

namespace shardsim::internal {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_read(std::string_view path, std::error_code cause) {
  throw InputError(fmt::format("{}: cannot be read: {}", path, cause.message()));
}

Node read_document(std::FILE* stream, const std::string& name) {
  std::string text;
  std::array<char, 1U << 16U> block{};
  while (!std::feof(stream)) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), stream));
    if (std::ferror(stream)) fail_to_read(name, {errno, std::generic_category()});
    check_file_size(name, text.size());
  }
  return Node::parse(std::move(text), name);
}

Node read_document(const std::string& path) {
  if (path == "-") return read_document(stdin, std::string(standard_input_name));
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!stream) fail_to_read(path, {errno, std::generic_category()});
  std::error_code has_no_size;
  if (const uintmax_t bytes = fs::file_size(path, has_no_size); !has_no_size) check_file_size(path, bytes);
  return read_document(stream.get(), path);
}

bool names_scenarios(const fs::path& file) {
  return folded(file.extension().string()) == ".json" && folded(file.stem().extension().string()) != ".schema";
}

std::vector<std::string> files_at(const std::string& path) {
  std::error_code error;
  if (path == "-" || !fs::is_directory(path, error)) return {path};
  std::vector<std::string> files;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    // A broken link counts as a file, so that it is reported and not skipped.
    std::error_code unresolved;
    if (names_scenarios(entry->path()) && !entry->is_directory(unresolved)) files.push_back(entry->path());
  }
  if (error) fail_to_read(path, error);
  if (files.empty())
    throw InputError(fmt::format("{}: there is nothing to check: it holds no .json file of scenarios", path));
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<NamedScenario> scenarios_in(const Node& document) {
  const std::string stem = fs::path(document.file()).stem();
  std::vector<NamedScenario> scenarios;
  for (const Node& node : document.items()) {
    std::string name = document.is_array() ? fmt::format("{}[{}]", stem, scenarios.size()) : stem;
    const std::optional<Node> given = node.is_object() ? node.find("name") : std::nullopt;
    if (given && given->is_string() && !given->as_string().empty()) name = given->as_string();
    scenarios.push_back({std::move(name), node});
  }
  if (scenarios.empty()) document.fail("there is nothing to check: the array holds no scenario");
  return scenarios;
}

Inputs read_inputs(const std::vector<std::string>& paths) {
  Inputs inputs;
  const auto attempt = [&](const auto& action) {
    try {
      action();
    } catch (const InputError& error) {
      inputs.errors.emplace_back(error.what());
    }
  };
  for (const std::string& path : paths) {
    std::vector<std::string> files;
    attempt([&] { files = files_at(path); });
    for (const std::string& file : files) {
      inputs.files.push_back(file);
      attempt([&] { std::ranges::move(scenarios_in(read_document(file)), std::back_inserter(inputs.scenarios)); });
    }
  }
  return inputs;
}

}  // namespace shardsim::internal
