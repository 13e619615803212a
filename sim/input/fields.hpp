#pragma once

#include <string>
#include <vector>

#include "core/layout/mesh.hpp"
#include "core/ops/registry.hpp"
#include "sim/input/json/node.hpp"

// Readers for the values that several parts of a scenario share. All throw InputError.
namespace shardsim::internal {

Dims read_shape(const Node& node);
DType read_dtype(const Node& node);
std::vector<std::string> read_names(const Node& node);
/// A list, one string that holds them all, or `{"tp": "S(1)"}` with `R` for the rest.
Placements read_placements(const Node& node, const Mesh& mesh);
/// The "args" of `call` as written, not yet bound; empty if it has none.
Args read_args(const Node& call);
/// The "args" of `call`, bound to `op`. A fault in one argument is reported at that argument.
Args read_bound_args(const Node& call, const Op& op, int operand_count);
/// The built-in ops and those under "ops" in `scenario`, which may use each other in any order but not in a cycle.
Registry read_ops(const Node& scenario);

}  // namespace shardsim::internal
