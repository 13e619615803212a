#pragma once

#include "sim/judges/order/order_check.hpp"
#include "sim/model/pictures.hpp"

namespace shardsim::internal {

/// Of code that has not run yet. Its arguments are those of `check_order`, whose findings it marks.
Timeline draw_timeline(const Code& code, const std::vector<StepLabel>& steps, bool complete,
                       std::optional<Transport> transport);
Timeline draw_timeline(const Code& code, const std::vector<StepLabel>& steps, const OrderFindings& findings);

}  // namespace shardsim::internal
