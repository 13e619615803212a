#pragma once

#include <map>
#include <string_view>

#include "sim/input/meshes.hpp"
#include "sim/model/operations.hpp"

namespace shardsim::internal {

class StepArgs;

/// A step that is not an op.
struct StepKind {
  /// `step` has the "args", if there are any. Throws InputError.
  Operation read(const std::string& name, const Node& step, size_t operand_count, const Meshes& meshes) const;

  Operation (*read_args)(const StepArgs&);
  size_t least_operands;
  size_t most_operands;
  /// For people.
  std::string_view operands;
  std::vector<std::string_view> args;
};

/// By name.
const std::map<std::string, StepKind, std::less<>>& step_kinds();

/// Throws InputError, at the "in" of `step`, for a count outside [least, most].
void check_operand_count(const std::string& name, const Node& step, size_t count, size_t least, size_t most);

}  // namespace shardsim::internal
