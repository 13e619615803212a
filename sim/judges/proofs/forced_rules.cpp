#include "sim/judges/proofs/forced_rules.hpp"

#include "core/lower/reshape_rule.hpp"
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

Finding try_at(const rules::RuleProblem& problem, const Rule& rule, bool is_real, uint64_t seed) {
  const rules::Validator validator(problem);
  const Rule checked = validator.checked(rule);
  const rules::Decision decision = validator.decide({&checked, 1}, seed, false, validator.coverage().steered)[0];
  if (!decision.under(Condition::Always).refuted_by) {
    if (decision.trials < rules::trials_to_hold / 10) refuse("the op refuses most values, or gives no finite result");
    return {Finding::Kind::Tested};
  }
  const rules::Counterexample example =
      rules::Shrinker(validator).simplify(checked, *decision.under(Condition::Always).refuted_by);
  using Kind = rules::Discrepancy::Kind;
  const Kind kind = example.discrepancy.kind;
  // The real shapes are known to fit.
  if (kind != Kind::Value && kind != Kind::Replica && !is_real) refuse("the smaller shapes do not fit the rule");
  return {Finding::Kind::Refuted,
          fmt::format("it is wrong {}\n{}", is_real ? "for these values" : "on smaller shapes of the same kind",
                      rules::explain(example)),
          kind == Kind::Replica ? FailureKind::ReplicaMismatch : FailureKind::ValueMismatch};
}

/// An integer whose range is not known may be an index, which nearly any value is out of range for.
rules::RuleProblem with_small_indices(rules::RuleProblem problem) {
  for (rules::RuleInput& input : problem.inputs) {
    if (!input.range && facts_of(input.dtype).category == Category::Integer) input.range = {{0}, {2}};
  }
  return problem;
}

Finding try_rule(const rules::RuleProblem& real, const Rule& rule, const proof::Hindrance& hindrance, uint64_t seed) {
  const rules::RuleProblem small = rules::small_call(real, rule);
  const auto has_same_shape = [](const rules::RuleInput& a, const rules::RuleInput& b) {
    return std::ranges::equal(a.shape, b.shape, {}, &rules::Size::number, &rules::Size::number);
  };
  const bool is_real = hindrance.needs_real_sizes ||
                       (small.meshes == real.meshes && std::ranges::equal(small.inputs, real.inputs, has_same_shape));
  const rules::RuleProblem& tried = is_real ? real : small;
  std::string refusal;
  for (const rules::RuleProblem& problem : {tried, with_small_indices(tried)}) {
    try {
      Finding finding = try_at(problem, rule, is_real, seed);
      finding.text = finding.kind == Finding::Kind::Tested
                         ? hindrance.text
                         : fmt::format("{}\nthe proof stops {}", finding.text, hindrance.text);
      return finding;
    } catch (const Refusal& reason) {
      if (refusal.empty()) refusal = reason.what();
    }
  }
  return {Finding::Kind::Unchecked,
          fmt::format("{}\nand it cannot be tried on small shapes: {}", hindrance.text, refusal)};
}

Finding find(const Recorded& call, const rules::RuleProblem& problem, const Rule& rule, uint64_t seed) {
  proof::Prover prover(rules::subject_of(problem));
  const std::optional<Condition> needs = prover.prove(rule);
  if (needs && all_meet(call, *needs)) return {Finding::Kind::Proved};
  const Condition met = all_meet(call, Condition::Even)       ? Condition::Even
                        : all_meet(call, Condition::Nonempty) ? Condition::Nonempty
                                                              : Condition::Always;
  const proof::Hindrance hindrance = prover.hindrance(rule, met);
  return call.op->only_reshapes ? judge_reshape(call, rule, prover, hindrance.text)
                                : try_rule(problem, rule, hindrance, seed);
}

}  // namespace

void ForcedRules::loaded(const Value& value, const Fill& fill) {
  const auto* const range = std::get_if<fill::Range>(&fill);
  if (range != nullptr && range->low >= -limits::rule_range && range->high <= limits::rule_range)
    ranges_.emplace(value, *range);
}

void ForcedRules::copied(const Value& from, const Value& to) {
  if (const auto known = ranges_.find(from); known != ranges_.end()) ranges_.emplace(to, known->second);
}

void ForcedRules::judge(const Recorded& call) {
  const Rule rule = rule_of(call);
  // The program owns its ops, so the pointer need not.
  rules::RuleProblem problem{.op = {std::shared_ptr<const Op>(), call.op},
                             .args = call.args,
                             .meshes = {call.inputs[0]->spec().mesh().shape()}};
  std::string key = to_string(rule) + to_string(call.args) + to_string(problem.meshes[0]);
  for (const Value& value : call.inputs) {
    rules::RuleInput& input = problem.inputs.emplace_back(rules::RuleInput{{}, value->dtype()});
    for (const int64_t size : value->spec().shape()) input.shape.push_back({size});
    key += fmt::format("{}{}", name_of(input.dtype), to_string(value->spec().shape()));
    const auto range = ranges_.find(value);
    if (range == ranges_.end()) continue;
    input.range = {{range->second.low}, {range->second.high}};
    key += fmt::format("{}:{}", range->second.low, range->second.high);
  }
  auto known = findings_.find({call.op, key});
  if (known == findings_.end())
    known = findings_.emplace(std::pair(call.op, key), find(call, problem, rule, settings_.seed)).first;

  const Finding& finding = known->second;
  ForcedRuleCounts& counts = log_.forced_rules;
  ++(finding.kind == Finding::Kind::Proved      ? counts.proved
     : finding.kind == Finding::Kind::Unchecked ? counts.unchecked
                                                : counts.tested);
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
