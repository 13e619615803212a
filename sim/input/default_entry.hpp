#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sim/judges/rules/rule_check.hpp"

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

/// An entry of "rules", as JSON text, that discovers the rules of the op called `name`: with operands that suit it,
/// and a usual value for each argument that it needs. Refuses an unknown op.
std::string default_entry_json(const Registry& registry, std::string_view name, const EntryOverrides& overrides = {});

/// That entry, loaded. Throws InputError for a bad override.
std::shared_ptr<const RuleEntry> default_entry(const Registry& registry, std::string_view name,
                                               const EntryOverrides& overrides = {});

}  // namespace shardsim::internal
