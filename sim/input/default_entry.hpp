#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/ops/registry.hpp"
#include "sim/input/json/node.hpp"

namespace shardsim::internal {

/// What a user may add to an op's name. Each is JSON, as in an entry of "rules", and may be left empty.
struct EntryOverrides {
  /// One for each operand. A shape may also be written bare: `m,k`, `[m, 12]`.
  std::vector<std::string> inputs;
  /// `dim=1`, `reduction=sum` or `dims=[1,0]`, one for each argument.
  std::vector<std::string> args;
  std::string world_sizes;
  std::string mesh_shapes;
};

inline constexpr std::string_view command_line_name = "<command line>";

/// The members of an entry of "rules" that discovers the rules of the op called `name`. What neither `overrides` nor
/// `args` gives is as in the op's default call. Refuses an unknown op.
Node::Members default_entry(const Registry& registry, std::string_view name, const EntryOverrides& overrides = {},
                            Node::Members args = {});

}  // namespace shardsim::internal
