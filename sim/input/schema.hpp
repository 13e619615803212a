#pragma once

#include <string>

namespace shardsim::internal {

/// The JSON Schema of scenario files. Its definitions from "op_name" on come from the ops' declarations and from the
/// tables of steps, dtypes and kinds; those before are the hand-written ones of scenarios/scenario.schema.json.
std::string scenario_schema();

}  // namespace shardsim::internal
