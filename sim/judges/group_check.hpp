#pragma once

#include <optional>

#include "sim/model/scenario.hpp"

namespace shardsim::internal {

std::optional<Failure> check_groups(const ExpectedGroups& expected);

}  // namespace shardsim::internal
