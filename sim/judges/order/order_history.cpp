#include "sim/judges/order/order_history.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/judges/order/order_calls.hpp"

namespace shardsim::internal {
namespace {

bool is_same_call(const Instruction& a, const Instruction& b, int rank) {
  if (a.work.index() != b.work.index()) return false;
  if (const Message* x = message_of(a)) {
    const Message* y = message_of(b);
    return x->is_send == y->is_send && x->groups->identity == y->groups->identity && x->name == y->name &&
           x->tag == y->tag && x->dtype == y->dtype && x->shapes->on(rank) == y->shapes->on(rank) &&
           x->peer[rank] == y->peer[rank];
  }
  const Collective& x = *a.collective();
  const Collective& y = *b.collective();
  // Shapes that ranks need not agree in, such as those of routed tokens, may change from one iteration to the next.
  const auto is_alike = [&](const auto& ours, const auto& theirs) {
    return ours.first == theirs.first && (!x.equal_shapes || ours.second->on(rank) == theirs.second->on(rank));
  };
  return x.kind == y.kind && x.groups->identity == y.groups->identity && x.names == y.names && x.tag == y.tag &&
         x.reduction == y.reduction && x.divisor == y.divisor && std::ranges::equal(x.operands, y.operands, is_alike);
}

std::string describe_call(const Calls& calls, const std::vector<int>& sequence, size_t position, int rank) {
  if (position >= sequence.size()) return "no further call";
  return fmt::format("{} ({})", calls.describe(sequence[position], rank), calls.locate(sequence[position]));
}

}  // namespace

std::optional<Warning> find_changed_order(const Code& code, const std::vector<StepLabel>& steps, bool complete) {
  if (code.instructions.empty()) return std::nullopt;
  const int last = (complete ? steps.back() : steps[code.instructions.back().step]).iteration;
  if (last == 0) return std::nullopt;
  const Calls calls(code, steps, 0);
  for (const int rank : calls.classes().first_rank) {
    std::vector<std::vector<int>> sequences(last + 1);
    for (const int index : calls.of_rank(rank)) {
      if (calls.posted_by(index) == index) sequences[calls.label(index).iteration].push_back(index);
    }
    const std::vector<int>& first = sequences[0];
    for (int iteration = 1; iteration <= last; ++iteration) {
      const std::vector<int>& later = sequences[iteration];
      const auto [before, now] =
          std::ranges::mismatch(first, later, [&](int a, int b) { return is_same_call(calls[a], calls[b], rank); });
      const bool may_go_on = !complete && iteration == last;
      if (now == later.end() && (before == first.end() || may_go_on)) continue;
      const auto position = static_cast<size_t>(now - later.begin());
      const Ranks alike = code.world.where(
          [&](int other) { return calls.classes().class_of[other] == calls.classes().class_of[rank]; });
      return Warning{
          WarningKind::OrderChanged,
          fmt::format("on {}, call {} of iteration {} is {}, where iteration 0 had {}", describe_ranks(alike->ranks()),
                      position + 1, iteration, describe_call(calls, later, position, rank),
                      describe_call(calls, first, position, rank))};
    }
  }
  return std::nullopt;
}

}  // namespace shardsim::internal
