#include "sim/judges/proofs/rule_proofs.hpp"

#include <cfenv>

#include "sim/judges/proofs/directed_search.hpp"
#include "sim/judges/proofs/subject.hpp"
#include "sim/judges/rules/explain.hpp"
#include "sim/judges/rules/trial_tensors.hpp"

namespace shardsim::internal::rules {
namespace {

bool is_same_result(const Tensor& kernel, const Tensor& written, double share) {
  if (kernel.shape() != written.shape() || kernel.dtype() != written.dtype()) return false;
  const double slack = share * std::max(largest_finite(floats_of(kernel)), 1.0);
  for (int64_t i = 0; i < kernel.numel(); ++i) {
    const bool is_near = is_floating(kernel.dtype()) && std::abs(kernel.at(i).real() - written.at(i).real()) <= slack;
    if (!is_near && kernel.at(i) != written.at(i)) return false;
  }
  return true;
}

/// Empty if a kernel gives what the op that it is written as does, in a trial at each size.
std::string find_difference(const Validator& validator, const SizeCases& steered) {
  RuleProblem written = validator.problem();
  written.op = written.written_as;
  written.args = {};
  const TrialOp written_op(written);
  const double share = validator.trial_op().is_narrow() ? 0x1p-6 : 0x1p-20;
  uint64_t seed = 0;
  for (const SizeCases* cases : {&validator.size_cases(), &steered}) {
    for (const auto& size_case : *cases) {
      const std::optional<Trial> trial = Trial::draw(validator.problem(), validator.trial_op(), *size_case, {++seed});
      if (!trial) continue;
      try {
        const auto is_same = [&](const Tensor& a, const Tensor& b) { return is_same_result(a, b, share); };
        if (std::ranges::equal(trial->outputs(), plain_results(written_op.run(trial->inputs(), {})), is_same)) continue;
      } catch (const Refusal& refusal) {
        return fmt::format("written in shardsim's ops, the callable is refused: {}", refusal.what());
      }
      return fmt::format("written in shardsim's ops, the callable gives other results, for a first input of shape {}",
                         to_string(size_case->inputs[0]));
    }
  }
  return "";
}

/// A proof speaks of real numbers, and of results that one device can compute. A trial may overflow, or meet a pole.
bool leaves_the_reals(const Validator& validator, const Rule& rule, const Witness& witness) {
  TrialOp on_host = validator.trial_op();
  on_host.run_on(nullptr);
  const SizeCase& size_case = *witness.size_case;
  const std::optional<Trial> drawn = Trial::draw(validator.problem(), on_host, size_case, witness.draw);
  if (!drawn) return true;
  std::vector<Placed> placed;
  std::vector<const Placed*> inputs;
  placed.reserve(rule.inputs.size());
  ElementLayout layout;
  for (int i = 0; i < std::ssize(rule.inputs); ++i) {
    layout.assign(size_case.mesh, size_case.inputs[i], rule.inputs[i]);
    inputs.push_back(&placed.emplace_back(drawn->place(i, layout, drawn->split(i, rule.inputs[i]))));
  }
  layout.assign(size_case.mesh, size_case.outputs[0].shape, rule.outputs[0]);
  std::feclearexcept(FE_ALL_EXCEPT);
  on_host.run(drawn->inputs(), on_host.args());
  const bool meets_pole = std::fetestexcept(FE_DIVBYZERO) != 0;
  const LocalRun run(*drawn, inputs, layout);
  const auto has_infinity = [](const Tensor& output) {
    return std::ranges::any_of(floats_of(output), [](double value) { return std::isinf(value); });
  };
  return std::fetestexcept(FE_OVERFLOW | FE_UNDERFLOW) != 0 ||
         (meets_pole && std::ranges::any_of(drawn->outputs(), has_infinity));
}

}  // namespace

RuleProofs::RuleProofs(const Validator& validator, const SizeCases& steered, uint64_t seed)
    : validator_(validator), seed_(seed), prover_(subject_of(validator.problem())) {
  const RuleProblem& problem = validator.problem();
  if (problem.written_as) {
    excuse_ = find_difference(validator, steered);
  } else if (!problem.op->formula) {
    excuse_ =
        problem.not_written_because.empty() ? "it is a kernel, which has no formula" : problem.not_written_because;
  }
}

void RuleProofs::check_soundness(const Rule& rule, const Witness& witness, Condition condition) {
  // A kernel may simply do more than it was seen to.
  if (validator_.problem().written_as || leaves_the_reals(validator_, rule, witness)) return;
  Decision refuted;
  refuted.under(condition).refuted_by = witness;
  throw InternalError(fmt::format("{}: {} is proved, and yet has a counterexample\n{}\n{}", validator_.problem().call(),
                                  to_string(rule), prover_.proof(rule, condition),
                                  explain(Shrinker(validator_).shrink(rule, refuted, condition))));
}

void RuleProofs::judge(std::span<const Rule> rules, std::span<Decision> decisions) {
  if (!excuse_.empty()) return;
  for (size_t i = 0; i < rules.size(); ++i) decisions[i].proved_under = prover_.prove(rules[i]);
  search(rules, decisions);
  for (size_t i = 0; i < rules.size(); ++i) {
    std::optional<Condition>& proved = decisions[i].proved_under;
    while (proved && decisions[i].under(*proved).refuted_by) {
      check_soundness(rules[i], *decisions[i].under(*proved).refuted_by, *proved);
      proved = *proved == Condition::Even ? std::nullopt
                                          : std::optional(static_cast<Condition>(static_cast<int>(*proved) + 1));
    }
  }
}

void RuleProofs::search(std::span<const Rule> rules, std::span<Decision> decisions) {
  using Target = std::tuple<bool, std::vector<int>, std::vector<std::string>>;
  std::map<Target, std::vector<SweptRule>> leads;
  for (size_t i = 0; i < rules.size(); ++i) {
    const Verdict verdict = decisions[i].verdict();
    if (verdict == Verdict::Invalid || decisions[i].is_proved(static_cast<Condition>(verdict))) continue;
    const proof::Hindrance hindrance = prover_.hindrance(rules[i], static_cast<Condition>(verdict));
    Conditions open = 0;
    for (const Condition condition : every_condition)
      open |= decisions[i].under(condition).refuted_by ? 0 : only(condition);
    leads[{hindrance.is_about_sizes, hindrance.operands, hindrance.sizes}].push_back({&rules[i], open, &decisions[i]});
  }
  for (const auto& [target, swept] : leads) {
    const auto& [is_about_sizes, operands, sizes] = target;
    validator_.try_further(swept, cases_toward({"", is_about_sizes, operands, sizes}, validator_), seed_);
  }
}

std::string RuleProofs::why_unproved(const Rule& rule, const Decision& decision, Condition condition) {
  if (!excuse_.empty()) return excuse_;
  const proof::Hindrance hindrance = prover_.hindrance(rule, condition);
  std::string text = hindrance.text;
  if (decision.proved_under) {
    text += fmt::format("; it is proved only for {} shards", name_of(verdict_for(*decision.proved_under)));
  }
  const std::optional<int64_t> ranks =
      hindrance.is_about_sizes ? other_breaking_count(validator_.problem(), rule, condition, seed_) : std::nullopt;
  return ranks ? fmt::format("{}; it breaks on {} ranks, which \"world_sizes\" leaves out", text, *ranks) : text;
}

}  // namespace shardsim::internal::rules
