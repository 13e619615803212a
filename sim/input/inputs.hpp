#pragma once

#include <string>
#include <vector>

#include "sim/input/json/node.hpp"

namespace shardsim::internal {

struct NamedScenario {
  /// Its "name"; or else the file's, with its index if the file holds an array.
  std::string name;
  Node node;
};

struct Inputs {
  std::vector<NamedScenario> scenarios;
  /// One for each path that could not be read or parsed.
  std::vector<std::string> errors;
  /// All that were tried.
  std::vector<std::string> files;
};

/// The one scenario of a file, or each of its array. Throws InputError.
std::vector<NamedScenario> scenarios_in(const Node& document);

/// A path is a file, a folder (every `.json` below it but `*.schema.json`, sorted) or `-` for standard input.
Inputs read_inputs(const std::vector<std::string>& paths);

}  // namespace shardsim::internal
