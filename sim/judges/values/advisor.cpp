#include "sim/judges/values/advisor.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"

namespace shardsim::internal {

void Advisor::advise(WarningKind kind, const std::string& message) {
  const StepLabel& step = log_.steps.back();
  if (!advised_.emplace(kind, step.source.line).second) return;
  log_.warnings.push_back({kind, fmt::format("{} ({}:{}): {}", step.at, step.source.file, step.source.line, message)});
}

void Advisor::computed(const Recorded& call, bool rule_was_forced) {
  constexpr double large = 16 << 20;
  next_.computed(call, rule_was_forced);
  for (const Value& input : call.inputs) {
    const auto move = moves_.find(input);
    if (move == moves_.end() || move->second.step != log_.steps.size() || move->second.bytes < large) continue;
    advise(WarningKind::LargeImplicitMove,
           fmt::format("{} first moves {} from {} to {}, which takes {} a rank", call.op->name, input->name,
                       to_string(move->second.from.placements()), to_string(input->spec().placements()),
                       describe_bytes(move->second.bytes)));
  }
}

void Advisor::moved(const Value& from, const Value& to, double bytes) {
  next_.moved(from, to, bytes);
  const Spec& source = from->spec();
  const Spec& target = to->spec();
  if (!(source.mesh() == target.mesh())) return;
  const auto earlier = moves_.find(from);
  for (int dim = 0; dim < source.mesh().ndim(); ++dim) {
    if (source.mesh().shape()[dim] == 1) continue;
    const std::string& name = source.mesh().names()[dim];
    if (source.placements()[dim].is_partial() && !target.placements()[dim].is_partial() &&
        !reduced_.emplace(from, dim).second) {
      advise(WarningKind::ReducedTwice,
             fmt::format("{} is reduced over {} again; redistribute it once, and use the result", from->name, name));
    }
    if (earlier != moves_.end() && earlier->second.from.placements()[dim].is_shard() &&
        source.placements()[dim].is_replicate() && target.placements()[dim].is_shard()) {
      advise(
          WarningKind::GatheredThenSliced,
          fmt::format("{} was gathered over {}, and is sliced again here; it could go straight from {} to {}",
                      from->name, name, to_string(earlier->second.from.placements()), to_string(target.placements())));
    }
  }
  moves_.emplace(to, Move{source, log_.steps.size(), bytes});
}

}  // namespace shardsim::internal
