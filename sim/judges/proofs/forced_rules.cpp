#include "sim/judges/proofs/forced_rules.hpp"

#include "core/lower/reshape_rule.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/proofs/reshape_samples.hpp"
#include "sim/judges/proofs/small_call.hpp"
#include "sim/judges/proofs/subject.hpp"
#include "sim/judges/rules/explain.hpp"

namespace shardsim::internal {
namespace {

using Finding = ForcedRules::Finding;

/// A mesh dimension of one rank does nothing, whatever is written of it.
Placements effective_placements(const Spec& spec) {
  Placements placements = spec.placements();
  for (int d = 0; d < spec.mesh().ndim(); ++d) {
    if (spec.mesh().shape()[d] == 1) placements[d] = Placement::replicate();
  }
  return placements;
}

Rule rule_of(const Recorded& call) {
  Rule rule;
  for (const Value& input : call.inputs) rule.inputs.push_back(effective_placements(input->spec()));
  for (const Value& output : call.outputs) rule.outputs.push_back(effective_placements(output->spec()));
  return rule;
}

bool all_meet(const Recorded& call, Condition condition) {
  const auto meets = [&](const Value& value) { return value->spec().layout().meets(condition); };
  return std::ranges::all_of(call.inputs, meets) && std::ranges::all_of(call.outputs, meets);
}

/// Only the shards of a reshape, with `R` in place of each Partial.
Placements shards_of(Placements placements) {
  std::ranges::replace_if(placements, [](const Placement& one) { return one.is_partial(); }, Placement::replicate());
  return placements;
}

/// Which elements a rank holds depends on the very sizes and mesh, so no smaller call can stand for a reshape.
Finding judge_reshape(const Recorded& call, const Rule& rule, proof::Prover& prover, const std::string& reason) {
  const Spec& input = call.inputs[0]->spec();
  const Layout before(input.mesh().shape(), input.shape(), shards_of(rule.inputs[0]));
  const Layout after(input.mesh().shape(), call.outputs[0]->spec().shape(), shards_of(rule.outputs[0]));
  if (std::string fault = rules::find_misplaced_element(before, after); !fault.empty()) {
    return {Finding::Kind::Refuted, std::move(fault)};
  }
  for (size_t d = 0; d < rule.inputs[0].size() && product(input.shape()) > 0; ++d) {
    const Placement& from = rule.inputs[0][d];
    const Placement& to = rule.outputs[0][d];
    if ((!from.is_partial() && !to.is_partial()) || prover.prove({{{from}}, {{to}}})) continue;
    return {Finding::Kind::Refuted,
            fmt::format("a reshape changes no value, so it does not turn {} into {}", to_string(from), to_string(to)),
            to.is_replicate() ? FailureKind::ReplicaMismatch : FailureKind::ValueMismatch};
  }
  const bool is_exact = reshaped_placements(before, after.shape()) == shards_of(rule.outputs[0]);
  return {is_exact ? Finding::Kind::Proved : Finding::Kind::Tested, reason};
}

using Bounds = std::vector<KnownValues::Bounds>;

/// A range has whole ends, and an input with no upper bound is given a few steps above its lower one.
rules::RuleProblem problem_of(const Recorded& call, const Bounds& bounds) {
  // The program owns its ops, so the pointer need not.
  rules::RuleProblem problem{.op = {std::shared_ptr<const Op>(), call.op},
                             .args = call.args,
                             .meshes = {call.inputs[0]->spec().mesh().shape()}};
  for (const Value& value : call.inputs) {
    const auto [low, high, holds_of_pieces] = bounds[problem.inputs.size()];
    rules::RuleInput& input = problem.inputs.emplace_back(rules::RuleInput{{}, value->dtype()});
    for (const int64_t size : value->spec().shape()) input.shape.push_back({size});
    if (input.dtype == DType::Bool || std::abs(low) > limits::rule_range) continue;
    constexpr double steps = 64;
    const double end = high < limits::rule_range ? std::floor(high) + 1 : low + steps;
    input.range = {{static_cast<int64_t>(std::floor(low))}, {static_cast<int64_t>(end)}};
  }
  return problem;
}

/// Trials draw the pieces of a norm, and no others, from the numbers that are not negative.
Rule with_nonnegative_pieces(Rule rule, const Recorded& call, const Bounds& bounds) {
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    Placements& placements = rule.inputs[i];
    if (bounds[i].low < 0 || !bounds[i].holds_of_pieces || !is_floating(call.inputs[i]->dtype()) ||
        std::ranges::count(placements, Placement::partial(Reduction::Avg)) +
                std::ranges::count(placements, Placement::partial(Reduction::Masked)) >
            0) {
      continue;
    }
    std::ranges::replace(placements, Placement::partial(), Placement::norm(1));
    std::ranges::replace(placements, Placement::partial(Reduction::Max), Placement::norm(HUGE_VAL));
  }
  return rule;
}

/// Whether it is about the ranks' shapes, which at the real sizes are known to fit.
bool is_misfit(const rules::RuleProblem& problem, const rules::Counterexample& example) {
  using Kind = rules::Discrepancy::Kind;
  const rules::Discrepancy& discrepancy = example.discrepancy;
  if (discrepancy.kind != Kind::Refused) return discrepancy.kind != Kind::Value && discrepancy.kind != Kind::Replica;
  Tensors outlines;
  for (const rules::Placed& input : example.placed_inputs)
    outlines.push_back(to_device(rules::held_by(input, discrepancy.rank), nullptr));
  try {
    rules::TrialOp(problem).run(outlines, rules::widened(*problem.op, problem.args));
    return false;
  } catch (const Refusal&) {
    return true;
  }
}

/// Refuses a call on which the rule cannot be tried.
Finding try_at(const rules::RuleProblem& problem, const Rule& rule, uint64_t seed) {
  const rules::Validator validator(problem);
  const Rule checked = validator.checked(rule);
  const rules::Decision decision = validator.decide({&checked, 1}, seed, false, validator.coverage().steered)[0];
  const std::optional<rules::Witness>& witness = decision.under(Condition::Always).refuted_by;
  if (!witness) {
    if (decision.trials < rules::trials_to_hold / 10) refuse("the op refuses most values, or gives no finite result");
    return {Finding::Kind::Tested};
  }
  const rules::Counterexample example = rules::Shrinker(validator).simplify(checked, *witness);
  if (is_misfit(problem, example)) refuse("the ranks' shapes do not fit the op or the rule");
  return {Finding::Kind::Refuted,
          fmt::format("it is wrong for values that its inputs could have, at shapes {}\n{}",
                      rules::describe_sizes(problem), rules::explain(example)),
          example.discrepancy.kind == rules::Discrepancy::Kind::Replica ? FailureKind::ReplicaMismatch
                                                                        : FailureKind::ValueMismatch};
}

/// An integer whose range is not known may be an index, which nearly any value is out of range for.
Finding try_with_any_indices(rules::RuleProblem problem, const Rule& rule, uint64_t seed) {
  const auto is_unknown = [](const rules::RuleInput& input) {
    return !input.range && facts_of(input.dtype).category == Category::Integer;
  };
  try {
    return try_at(problem, rule, seed);
  } catch (const Refusal&) {
    if (std::ranges::none_of(problem.inputs, is_unknown)) throw;
  }
  for (rules::RuleInput& input : problem.inputs) {
    if (is_unknown(input)) input.range = {{0}, {2}};
  }
  return try_at(problem, rule, seed);
}

Finding try_rule(const rules::RuleProblem& real, const Rule& rule, const proof::Hindrance& hindrance, uint64_t seed) {
  std::string refusals;
  bool was_tried = false;
  for (const auto& [problem, passes_arguments] :
       hindrance.needs_real_sizes ? std::vector<rules::SmallCall>{{real}} : rules::small_calls(real, rule)) {
    try {
      Finding finding = try_with_any_indices(problem, rule, seed);
      // Where an index stood in the way, the fault may begin only at a position that an argument names.
      was_tried = was_tried || passes_arguments || !hindrance.is_about_sizes;
      if (finding.kind != Finding::Kind::Refuted) continue;
      finding.text += "\nthere is no proof: " + hindrance.text;
      return finding;
    } catch (const Refusal& reason) {
      // What follows a semicolon is advice on writing an entry of "rules".
      const std::string_view text = reason.what();
      refusals += fmt::format("\nit cannot be tried at shapes {}: {}", rules::describe_sizes(problem),
                              text.substr(0, text.find(';')));
    }
  }
  return was_tried ? Finding{Finding::Kind::Tested, hindrance.text}
                   : Finding{Finding::Kind::Unchecked, hindrance.text + refusals};
}

/// With `bounds` empty, it looks only for a proof that holds of any values.
Finding find(const Recorded& call, const Rule& rule, const Bounds& bounds, uint64_t seed) {
  proof::Subject subject = rules::subject_of(problem_of(call, Bounds(call.inputs.size())));
  for (size_t i = 0; i < bounds.size(); ++i) {
    proof::Subject::Operand& operand = subject.operands[i];
    std::tie(operand.low, operand.high, operand.bounds_its_pieces) =
        std::tie(bounds[i].low, bounds[i].high, bounds[i].holds_of_pieces);
  }
  proof::Prover prover(std::move(subject));
  const std::optional<Condition> needs = prover.prove(rule);
  if (needs && all_meet(call, *needs)) return {Finding::Kind::Proved};
  if (bounds.empty()) return {Finding::Kind::Unchecked};
  const Condition met = all_meet(call, Condition::Even)       ? Condition::Even
                        : all_meet(call, Condition::Nonempty) ? Condition::Nonempty
                                                              : Condition::Always;
  const proof::Hindrance hindrance = prover.hindrance(rule, met);
  if (call.op->only_reshapes) return judge_reshape(call, rule, prover, hindrance.text);
  return try_rule(problem_of(call, bounds), with_nonnegative_pieces(rule, call, bounds), hindrance, seed);
}

}  // namespace

const Finding& ForcedRules::finding_of(const Recorded& call, const Rule& rule, const Bounds& bounds) {
  std::string key = to_string(rule) + to_string(call.args) + to_string(call.inputs[0]->spec().mesh().shape());
  for (const Value& value : call.inputs)
    key += fmt::format("{}{}", name_of(value->dtype()), to_string(value->spec().shape()));
  for (const auto& [low, high, holds_of_pieces] : bounds) key += fmt::format("{}:{}:{};", low, high, holds_of_pieces);
  const auto known = findings_.find({call.op, key});
  if (known != findings_.end()) return known->second;
  return findings_[{call.op, key}] = find(call, rule, bounds, settings_.seed);
}

void ForcedRules::judge(const Recorded& call) {
  const Rule rule = rule_of(call);
  Bounds bounds;
  if (finding_of(call, rule, bounds).kind != Finding::Kind::Proved) {
    for (const Value& input : call.inputs) bounds.push_back(known_values_.of(input));
  }
  const Finding& finding = finding_of(call, rule, bounds);
  ForcedRuleCounts& counts = log_.forced_rules;
  counts.proved += finding.kind == Finding::Kind::Proved ? 1 : 0;
  counts.tested += finding.kind == Finding::Kind::Tested ? 1 : 0;
  counts.unchecked += finding.kind == Finding::Kind::Unchecked ? 1 : 0;
  if (finding.kind == Finding::Kind::Proved) return;
  const FindingsLog::Place place = log_.next_place();
  const std::string heading = fmt::format("{}, run as {}", call.op->name, to_string(rule));
  if (finding.kind == Finding::Kind::Refuted)
    return log_.fail(place, finding.failure, heading + ": " + finding.text, true);
  const std::string message =
      fmt::format("{}, is {}\n{}", heading,
                  finding.kind == Finding::Kind::Tested ? "only tested" : "neither proved nor tested", finding.text);
  if (settings_.require_proof) {
    log_.fail(place, FailureKind::WeakCheck, message, false);
  } else if (finding.kind == Finding::Kind::Unchecked) {
    log_.warn_of_weak_check(place, message);
  }
}

}  // namespace shardsim::internal
