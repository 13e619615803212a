#include "sim/judges/rules/counterexample.hpp"

#include <algorithm>
#include <stdexcept>

namespace shardsim::internal::rules {
namespace {

/// Bounds the elements that the search for simpler values runs the op on.
constexpr int64_t value_budget = 1 << 22;
/// The same, for the tries at one smaller size.
constexpr int64_t size_budget = 1 << 16;

/// One rule at one size.
class Bench {
 public:
  Bench(const Validator& validator, const Rule& rule, std::shared_ptr<const SizeCase> size_case)
      : validator_(&validator), rule_(&rule), size_case_(std::move(size_case)) {
    if (size_case_->outputs.size() != rule.outputs.size()) return;
    met_ = all_conditions;
    for (size_t i = 0; i < rule.inputs.size(); ++i) {
      met_ &= inputs_.emplace_back(size_case_->mesh, size_case_->inputs[i], rule.inputs[i]).meets();
    }
    for (size_t i = 0; i < rule.outputs.size(); ++i) {
      met_ &= outputs_.emplace_back(size_case_->mesh, size_case_->outputs[i].shape, rule.outputs[i]).meets();
    }
  }

  bool meets(Condition condition) const { return (met_ & only(condition)) != 0; }

  /// These are empty unless the rule breaks.
  std::optional<Counterexample> try_draw(Draw draw) const {
    const std::optional<Trial> trial = Trial::draw(validator_->problem(), validator_->trial_op(), *size_case_, draw);
    if (!trial) return std::nullopt;
    std::vector<Pieces> pieces;
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      if (pieces.emplace_back(trial->split(i, rule_->inputs[i])).empty()) return std::nullopt;
    }
    return run(*trial, pieces);
  }

  std::optional<Counterexample> try_pieces(const std::vector<Pieces>& pieces) const {
    std::vector<DrawnInput> wholes;
    for (size_t i = 0; i < pieces.size(); ++i) {
      wholes.push_back({whole_of(i, pieces[i])});
      if (!is_allowed(i, pieces[i], wholes.back().values)) return std::nullopt;
    }
    const auto trial = Trial::of(validator_->problem(), validator_->trial_op(), *size_case_, std::move(wholes));
    return trial ? run(*trial, pieces) : std::nullopt;
  }

 private:
  Numbers whole_of(size_t input, const Pieces& pieces) const {
    Numbers whole = pieces.front();
    if (!inputs_[input].is_partial()) return whole;
    const bool is_bool = validator_->problem().inputs[input].dtype == DType::Bool;
    Numbers parts(pieces.size());
    for (size_t element = 0; element < whole.size(); ++element) {
      std::ranges::transform(pieces, parts.begin(), [&](const Numbers& piece) { return piece[element]; });
      whole[element] = inputs_[input].reduce(parts);
      if (is_bool) whole[element] = std::min(whole[element], 1.0);
    }
    return whole;
  }

  /// Whether a trial could have drawn these.
  bool is_allowed(size_t input, const Pieces& pieces, const Numbers& whole) const {
    const RuleInput& declared = validator_->problem().inputs[input];
    const Placement& partial = inputs_[input].partial();
    for (size_t element = 0; element < whole.size(); ++element) {
      if (declared.range && (whole[element] < static_cast<double>(declared.range->low.at(size_case_->sizes)) ||
                             whole[element] >= static_cast<double>(declared.range->high.at(size_case_->sizes)))) {
        return false;
      }
      int owners = 0;
      for (const Numbers& piece : pieces) {
        const double value = piece[element];
        if (declared.dtype == DType::Bool && value != 0 && value != 1) return false;
        if (value < 0 && partial.is_partial(Reduction::Norm)) return false;
        owners += value != 0 ? 1 : 0;
      }
      const auto is_masked = [](const Placement& placement) { return placement.is_partial(Reduction::Masked); };
      if (owners > 1 && std::ranges::any_of(rule_->inputs[input], is_masked)) return false;
    }
    return true;
  }

  std::optional<Counterexample> run(const Trial& trial, const std::vector<Pieces>& pieces) const {
    std::vector<Placed> placed(inputs_.size());
    std::vector<const Placed*> operands(inputs_.size());
    for (int i = 0; i < std::ssize(inputs_); ++i) operands[i] = &(placed[i] = trial.place(i, inputs_[i], pieces[i]));
    LocalRun run(trial, operands, outputs_.front());
    for (int output = 0; output < std::ssize(outputs_); ++output) {
      const std::optional<Discrepancy> discrepancy = run.judge(output, outputs_[output]);
      if (!discrepancy) continue;
      Counterexample found{*rule_,          size_case_, pieces, trial.inputs(), std::move(placed),
                           trial.outputs(), {},         output, *discrepancy,   run.refusal()};
      for (int rank = 0; rank < run.results().count; ++rank) found.local_outputs.push_back(run.results().on(rank));
      return found;
    }
    return std::nullopt;
  }

  const Validator* validator_;
  const Rule* rule_;
  std::shared_ptr<const SizeCase> size_case_;
  std::vector<ElementLayout> inputs_;
  std::vector<ElementLayout> outputs_;
  Conditions met_ = 0;
};

/// The best counterexample so far, and the moves that may better it.
class Search {
 public:
  Search(const Validator& validator, const Rule& rule, Condition condition, const Witness& witness)
      : validator_(validator),
        rule_(rule),
        condition_(condition),
        bench_(validator, rule, witness.size_case),
        witness_(witness),
        random_(witness.draw.seed) {
    if (!accept(bench_.try_draw(witness.draw)))
      refuse("{} gives different results for the same inputs", validator.problem().call());
  }

  const SizeCase& size_case() const { return *best_.size_case; }
  Counterexample take() { return std::move(best_); }

  bool try_size_case(const std::shared_ptr<const SizeCase>& size_case) {
    const int64_t tries = std::clamp<int64_t>(size_budget / (size_case->elements() + 1), 1, 24);
    const std::shared_ptr<const Leads>& leads = witness_.size_case->leads;
    Bench bench(validator_, rule_, leads ? with_leads(*size_case, leads) : size_case);
    for (int i = 0; i < tries && bench.meets(condition_); ++i) {
      if (!accept(bench.try_draw({random_.bits(), witness_.draw.turn}))) continue;
      bench_ = std::move(bench);
      return true;
    }
    return false;
  }

  void shrink_sizes() {
    for (bool shrunk = true; shrunk;) {
      shrunk = false;
      for (size_t name = 0; name < size_case().sizes.size(); ++name) shrunk = shrink_size(name) || shrunk;
    }
  }

  void shrink_values() {
    for (const Tensor& input : best_.inputs) cost_ += input.numel() * size_case().ranks();
    for (int pass = 0; pass < 2; ++pass) {
      for (size_t input = 0; input < best_.pieces.size(); ++input) {
        for (size_t piece = 0; piece < best_.pieces[input].size(); ++piece) {
          simplify(input, piece, 0, best_.pieces[input][piece].size());
        }
      }
    }
  }

 private:
  bool accept(std::optional<Counterexample> found) {
    if (!found) return false;
    best_ = *std::move(found);
    return true;
  }

  bool shrink_size(size_t name) {
    std::vector<int64_t> sizes = size_case().sizes;
    const int64_t present = sizes[name];
    for (int64_t size = 1; size < present; size += size < 16 ? 1 : std::max<int64_t>(1, (present - size) / 2)) {
      sizes[name] = size;
      try {
        if (try_size_case(make_size_case(validator_.problem(), size_case().mesh, sizes))) return true;
      } catch (const Refusal&) {
        continue;
      }
    }
    return false;
  }

  /// The simplest come first.
  static double complexity(double value) {
    const double size = 2 * std::abs(value) + (value < 0 ? 1 : 0);
    if (value == std::trunc(value)) return size;
    return size + (2 * value == std::trunc(2 * value) ? 0x1p20 : 0x1p21);
  }

  /// Whether the elements of one piece from `begin` to `end` now are `value`, or simpler.
  bool try_value(size_t input, size_t piece, size_t begin, size_t end, double value) {
    std::vector<Pieces> pieces = best_.pieces;
    bool changed = false;
    for (double& element : std::span(pieces[input][piece]).subspan(begin, end - begin)) {
      if (complexity(element) <= complexity(value)) continue;
      element = value;
      changed = true;
    }
    if (!changed) return true;
    spent_ += cost_;
    std::optional<Counterexample> found = bench_.try_pieces(pieces);
    return found && !is_fainter(found->discrepancy) && accept(std::move(found));
  }

  /// A difference that has shrunk to almost nothing would convince no one, and might not fail a replay.
  bool is_fainter(const Discrepancy& discrepancy) const {
    const auto clarity = [](const Discrepancy& of) {
      const double error = std::abs(of.got.real() - of.wanted.real()) / (1 + std::abs(of.wanted.real()));
      return error > 0 ? std::min(error, 1e-3) : 1e-3;
    };
    return clarity(discrepancy) < clarity(best_.discrepancy) / 4;
  }

  void simplify(size_t input, size_t piece, size_t begin, size_t end) {
    if (begin == end || spent_ > value_budget || try_value(input, piece, begin, end, 0)) return;
    if (end - begin > 1) {
      try_value(input, piece, begin, end, 1);
      simplify(input, piece, begin, (begin + end) / 2);
      simplify(input, piece, (begin + end) / 2, end);
      return;
    }
    const double present = best_.pieces[input][piece][begin];
    const double half = is_floating(validator_.problem().inputs[input].dtype) ? 0.5 : 1;
    for (const double value : {1.0, -1.0, 2.0, -2.0, 3.0, -3.0, std::trunc(present / 2), std::trunc(present),
                               std::round(present), half, -half}) {
      if (complexity(value) < complexity(present) && try_value(input, piece, begin, end, value)) return;
    }
  }

  const Validator& validator_;
  const Rule& rule_;
  Condition condition_;
  Bench bench_;
  Witness witness_;
  Random random_;
  Counterexample best_;
  int64_t cost_ = 0;
  int64_t spent_ = 0;
};

}  // namespace

const SizeCases& Shrinker::smallest_first(const Dims& mesh) {
  const auto [plan, is_new] = plans_.try_emplace({mesh.begin(), mesh.end()});
  if (is_new) {
    plan->second = plan_sizes(validator_.problem(), validator_.trial_op(), mesh).cases;
    std::ranges::stable_sort(plan->second, {}, &SizeCase::elements);
  }
  return plan->second;
}

Counterexample Shrinker::simplify(const Rule& rule, const Witness& witness) const {
  Search search(validator_, rule, Condition::Always, witness);
  search.shrink_values();
  return search.take();
}

Counterexample Shrinker::shrink(const Rule& rule, const Decision& decision, Condition condition) {
  const std::optional<Witness>& witness = decision.under(condition).refuted_by;
  if (!witness) throw std::logic_error("a rule that was not refuted has no counterexample");
  Search search(validator_, rule, condition, *witness);

  std::vector<Dims> meshes = validator_.problem().meshes;
  for (int64_t& size : meshes.emplace_back(search.size_case().mesh)) size = std::min<int64_t>(size, 2);
  std::ranges::stable_sort(meshes, {}, product);
  for (const Dims& mesh : meshes) {
    if (product(mesh) > search.size_case().ranks()) break;
    for (const auto& size_case : smallest_first(mesh)) {
      const bool is_smaller =
          size_case->ranks() < search.size_case().ranks() || size_case->elements() < witness->size_case->elements();
      if (!is_smaller || search.try_size_case(size_case)) break;
    }
    if (search.size_case().mesh == mesh) break;
  }
  search.shrink_sizes();
  search.shrink_values();
  return search.take();
}

}  // namespace shardsim::internal::rules
