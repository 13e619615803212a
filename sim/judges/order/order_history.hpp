#pragma once

#include "sim/judges/order/order_check.hpp"

namespace shardsim::internal {

/// `order_changed`, for the first call that departs from its rank's first iteration.
std::optional<Warning> find_changed_order(const Code& code, const std::vector<StepLabel>& steps, bool complete);

}  // namespace shardsim::internal
