#pragma once

#include <string>
#include <vector>

#include "sim/input/json/node.hpp"
#include "sim/model/program.hpp"

// Readers for the values that several parts of a scenario share. All throw InputError.
namespace shardsim::internal {

Dims read_shape(const Node& node);
DType read_dtype(const Node& node);
std::vector<std::string> read_names(const Node& node);
/// A list, one string that holds them all, or `{"tp": "S(1)"}` with `R` for the rest.
WrittenPlacements read_placements(const Node& node);
Placements read_placements(const Node& node, const Mesh& mesh);
/// The "args" of `call` as written, not yet bound; empty if it has none.
Args read_args(const Node& call, std::string_view left_out = {});
/// The "args" of `call`, bound to `op`. A fault in one argument is reported at that argument.
Args read_bound_args(const Node& call, const Op& op, int operand_count, std::string_view left_out = {});
Transport read_transport(const Node& node);
CallCounts read_call_counts(const Node& node);

}  // namespace shardsim::internal
