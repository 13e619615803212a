#pragma once

#include "core/plan/plan.hpp"

namespace shardsim::internal {

/// The most that any rank lacks.
int64_t most_lacking(const Overlap& overlap, const Layout& from, const Layout& to);

/// One round of direct sends, spread over the source's replicas where that lightens the busiest sender.
PlanStep plan_exchange(const Layout& from, const Layout& to, const std::shared_ptr<const Overlap>& overlap);

}  // namespace shardsim::internal
