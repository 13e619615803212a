#include "sim/judges/order/order_check.hpp"

#include "sim/judges/order/deadlock.hpp"
#include "sim/judges/order/order_history.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view nccl_advice =
    "\nNCCL runs a group's calls one after another, and a send or recv ends only with its peer's: post them in the "
    "same order on both sides, or put a rank's sends and recvs in one batch";

/// Whether whole groups make it, with shapes that agree. It costs nothing for each rank once the world has seen the
/// same sets.
bool meets_itself(World& world, const Instruction& instruction) {
  // It is asked only while all that came before has met itself.
  if (instruction.as<Await>() != nullptr) return true;
  const Collective* collective = instruction.collective();
  if (collective == nullptr || world.whole_groups(instruction.ranks, *collective->groups) != instruction.ranks) {
    return false;
  }
  const Partition* groups = world.overlap(collective->groups->partition, instruction.ranks);
  return !collective->equal_shapes || std::ranges::all_of(collective->operands, [&](const auto& operand) {
    return world.overlap(groups, operand.second->classes) == groups;
  });
}

/// The transports differ only where a rank has a message and another call under way at once.
bool transports_may_differ(const Code& code) {
  bool has_messages = false;
  bool overlaps_calls = false;
  for (size_t index = 0; index < code.instructions.size(); ++index) {
    const Instruction& call = code.instructions[index];
    if (const Collective* collective = call.collective()) overlaps_calls = overlaps_calls || collective->is_async;
    const auto* post = call.as<Post>();
    if (post == nullptr || post->message->is_generated) continue;
    has_messages = true;
    const Instruction& next = code.instructions[std::min(index + 1, code.instructions.size() - 1)];
    const bool blocks =
        next.as<Wait>() != nullptr && message_of(next) == post->message.get() && next.ranks == call.ranks;
    overlaps_calls = overlaps_calls || !blocks;
  }
  return has_messages && overlaps_calls;
}

OrderFindings failed(OrderFindings findings, const Rehearsal& rehearsal) {
  findings.warnings.clear();
  findings.stuck_at = rehearsal.holdups();
  findings.awaited = rehearsal.awaited_ranks();
  return findings;
}

/// Both transports match the same calls, and what ends on NCCL ends on gloo. So gloo's rules find every mismatch, and
/// NCCL's are needed only for the hangs that they add.
OrderFindings rehearse(const Code& code, const Calls& calls, bool complete, std::optional<Transport> transport) {
  Agreement agreement(calls);
  const Rehearsal on_gloo(calls, Transport::Gloo, &agreement);
  OrderFindings findings = agreement.findings();
  if (!findings.failure && complete) findings.failure = find_deadlock(calls, on_gloo);
  if (findings.failure) return failed(std::move(findings), on_gloo);
  if (!complete || transport == Transport::Gloo || !transports_may_differ(code)) return findings;

  const Rehearsal on_nccl(calls, Transport::Nccl, nullptr);
  std::optional<Failure> hang = find_deadlock(calls, on_nccl);
  if (!hang) return findings;
  hang->message += nccl_advice;
  if (transport == Transport::Nccl) return failed({std::move(hang)}, on_nccl);
  findings.warnings.push_back({WarningKind::MayHangOnNccl, "on NCCL, " + hang->message, hang->at, hang->source});
  return findings;
}

}  // namespace

OrderFindings check_order(const Code& code, const std::vector<StepLabel>& steps, bool complete,
                          std::optional<Transport> transport) {
  const auto doubtful = std::ranges::find_if(code.instructions, [&](const Instruction& instruction) {
    return involves_others(instruction) && !meets_itself(code.world, instruction);
  });
  OrderFindings findings;
  if (doubtful != code.instructions.end()) {
    const Calls calls(code, steps, static_cast<int>(doubtful - code.instructions.begin()));
    findings = rehearse(code, calls, complete, transport);
  }
  if (findings.failure) return findings;
  if (std::optional<Warning> changed = find_changed_order(code, steps, complete)) {
    findings.warnings.push_back(std::move(*changed));
  }
  return findings;
}

OrderFindings check_posted_order(const Code& code, const std::vector<StepLabel>& steps, Transport transport,
                                 const std::vector<bool>& is_cut_short) {
  const Calls calls(code, steps, 0);
  Agreement agreement(calls, ShapeRule::SameMemory);
  const Rehearsal rehearsal(calls, transport, &agreement);
  OrderFindings findings = agreement.findings();
  if (findings.failure) return failed(std::move(findings), rehearsal);
  findings.failure = find_deadlock(calls, rehearsal, held_up_only_by(calls, rehearsal, is_cut_short));
  if (!findings.failure) return findings;
  if (transport == Transport::Nccl) {
    const Rehearsal on_gloo(calls, Transport::Gloo, nullptr);
    const auto gets_further = [&](int rank) { return rehearsal.holdup(rank) >= 0 && on_gloo.holdup(rank) < 0; };
    if (std::ranges::any_of(code.world.everyone()->ranks(), gets_further)) findings.failure->message += nccl_advice;
  }
  return failed(std::move(findings), rehearsal);
}

}  // namespace shardsim::internal
