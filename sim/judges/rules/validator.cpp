#include "sim/judges/rules/validator.hpp"

#include <algorithm>
#include <numeric>

#include "core/layout/mesh.hpp"
#include "sim/judges/rules/precision.hpp"
#include "sim/judges/rules/trial.hpp"

namespace shardsim::internal::rules {
namespace {

void check_limits(const RuleProblem& problem) {
  const auto check_count = [](size_t count, int most, std::string_view what) {
    if (count > static_cast<size_t>(most)) refuse("{} {} are past the limit of {} for rules", count, what, most);
  };
  if (problem.inputs.empty() || problem.meshes.empty()) refuse("rules need at least one input and one mesh");
  check_count(problem.inputs.size(), limits::rule_operands, "inputs");
  check_count(problem.meshes.size(), limits::rule_meshes, "meshes");
  check_count(problem.size_names.size(), limits::rule_size_names, "named sizes");
  for (const Dims& mesh : problem.meshes) {
    if (mesh.size() != problem.meshes.front().size()) refuse("the meshes must all have the same number of dimensions");
    check_count(Mesh(mesh).size(), limits::rule_ranks, "ranks");
  }
}

bool allows(DType dtype, Reduction reduction) {
  return is_floating(dtype) || (reduction != Reduction::Avg && reduction != Reduction::Norm);
}

/// What the strided shards of `rule` divide a size by, beside the ranks.
int64_t split_factor_of(const Rule& rule) {
  int64_t common = 1;
  for (const auto* side : {&rule.inputs, &rule.outputs}) {
    for (const Placements& placements : *side) {
      int64_t factor = 1;
      for (const Placement& placement : placements) {
        factor = std::min(factor * std::min(placement.split_factor, limits::rule_elements), limits::rule_elements);
      }
      if (factor > 1) common = std::min(std::lcm(common, factor), limits::rule_elements);
    }
  }
  return common;
}

/// `what` names the tensor in messages.
void check_placements(Placements& placements, int dims, bool dims_vary, DType dtype, const Dims& mesh,
                      const auto& what) {
  if (std::ssize(placements) != mesh.size()) {
    refuse("{} has {} placements, but the mesh has {} dimensions; see \"mesh_shapes\"", what(), placements.size(),
           mesh.size());
  }
  for (Placement& placement : placements) {
    if (placement.is_shard() && (placement.dim >= dims || placement.dim < -dims)) {
      refuse("{} has {} dimensions, so it cannot be {}", what(), dims, to_string(placement));
    }
    if (placement.dim < 0 && !dims_vary) placement.dim += dims;
    if (placement.is_partial() && !allows(dtype, placement.reduction)) {
      refuse("{} is {}, so it cannot be {}", what(), name_of(dtype), to_string(placement));
    }
    for (const Placement& other : placements) {
      if (partials_mix(placement, other)) continue;
      refuse("{} cannot be both {} and {}", what(), to_string(placement), to_string(other));
    }
  }
}

[[noreturn]] void refuse_sweep() {
  refuse("there are more rules to try than the limit of {}; list those that matter under \"claims\" or \"expect\"",
         limits::rule_sweep);
}

std::vector<Placements> placement_lists(int mesh_dims, int dims, DType dtype, std::span<const Reduction> partials) {
  Placements options{Placement::replicate()};
  for (int d = 0; d < dims; ++d) options.push_back(Placement::shard(d));
  for (const Reduction reduction : partials) {
    if (dtype != DType::Bool && allows(dtype, reduction)) options.push_back(Placement::partial(reduction));
  }
  std::vector<Placements> lists(1);
  for (int d = 0; d < mesh_dims; ++d) {
    std::vector<Placements> longer;
    for (const Placements& list : lists) {
      for (const Placement& option : options) {
        if (!std::ranges::all_of(list, [&](const Placement& other) { return partials_mix(option, other); })) continue;
        longer.emplace_back(list).push_back(option);
      }
      if (std::ssize(longer) > limits::rule_sweep) refuse_sweep();
    }
    lists = std::move(longer);
  }
  return lists;
}

int64_t count_rules(const std::vector<std::vector<Placements>>& choices) {
  int64_t count = 1;
  for (const std::vector<Placements>& lists : choices) {
    count *= std::ssize(lists);
    if (count > limits::rule_sweep) refuse_sweep();
  }
  return count;
}

void try_special_values(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& size_cases,
                        const std::vector<SweptRule>& decided, uint64_t seed) {
  for (const Special special : {Special::NaN, Special::Infinity, Special::ExtremeInteger}) {
    if (std::ranges::none_of(problem.inputs, [&](const RuleInput& input) { return can_hold(input, special); }))
      continue;
    std::vector<Decision> found(decided.size());
    std::vector<SweptRule> holding;
    for (size_t i = 0; i < decided.size(); ++i) {
      const Verdict verdict = decided[i].decision->verdict();
      if (verdict == Verdict::Invalid) continue;
      holding.push_back({decided[i].rule, only(static_cast<Condition>(verdict)), &found[i]});
    }
    sweep(problem, trial_op, size_cases, holding, seed, special);
    for (size_t i = 0; i < decided.size(); ++i) {
      if (found[i].under(Condition::Always).refuted_by) decided[i].decision->broken_by.push_back(special);
    }
  }
}

}  // namespace

Validator::Validator(RuleProblem problem) : problem_(std::move(problem)), trial_op_(problem_) {
  check_limits(problem_);
  for (const Dims& mesh : problem_.meshes) {
    const auto [planned, refusal] = plan_sizes(problem_, trial_op_, mesh);
    if (planned.empty()) refuse("{} runs at no size that was tried: {}", problem_.call(), refusal);
    size_cases_.insert(size_cases_.end(), planned.begin(), planned.end());
  }
  survey_outputs();
  if (!problem_.accepts_abstract) trial_op_.set_narrow(rounds_inside(problem_, trial_op_, size_cases_));
  for (size_t i = 0; i < std::max<size_t>(size_cases_.size(), trials_to_hold); ++i) {
    if (Trial::draw(problem_, trial_op_, *size_cases_[i % size_cases_.size()], {i})) return;
  }
  refuse("{} runs at no size: it refuses the values tried, or its result is never finite; an index needs a \"range\"",
         problem_.call());
}

void Validator::survey_outputs() {
  std::map<size_t, int> sizes_with_count;
  for (const auto& size_case : size_cases_) {
    const size_t count = size_case->outputs.size();
    if (count == 0) refuse("{} has no outputs", problem_.call());
    const bool is_first = ++sizes_with_count[count] == 1;
    std::vector<OutputForm>& forms = forms_[count];
    forms.resize(count);
    for (size_t i = 0; i < count; ++i) {
      const auto& [shape, dtype] = size_case->outputs[i];
      const bool dims_vary = forms[i].dims_vary || (!is_first && forms[i].most_dims != shape.size());
      forms[i] = {std::max(forms[i].most_dims, shape.size()), dims_vary, dtype};
    }
  }
  usual_output_count_ =
      std::ranges::max_element(sizes_with_count, {}, [](const auto& entry) { return entry.second; })->first;
}

Rule Validator::checked(Rule rule) const {
  const std::string& op = problem_.op->name;
  if (rule.inputs.size() != problem_.inputs.size()) {
    refuse("{} has {} inputs here, but the rule places {}", op, problem_.inputs.size(), rule.inputs.size());
  }
  const auto forms = forms_.find(rule.outputs.size());
  if (forms == forms_.end()) {
    refuse("{} has {} outputs here, but the rule places {}", op, usual_output_count_, rule.outputs.size());
  }
  const Dims& mesh = problem_.meshes.front();
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    const RuleInput& input = problem_.inputs[i];
    check_placements(rule.inputs[i], static_cast<int>(input.shape.size()), false, input.dtype, mesh,
                     [&] { return fmt::format("input {} of {}", i, op); });
  }
  for (size_t i = 0; i < rule.outputs.size(); ++i) {
    const OutputForm& form = forms->second[i];
    check_placements(rule.outputs[i], form.most_dims, form.dims_vary, form.dtype, mesh,
                     [&] { return fmt::format("output {} of {}", i, op); });
  }
  return rule;
}

std::vector<std::vector<Placements>> Validator::choices(std::span<const Reduction> partials) const {
  const int mesh_dims = problem_.meshes.front().size();
  std::vector<std::vector<Placements>> result;
  const auto add = [&](int dims, DType dtype, std::span<const Reduction> allowed) {
    result.push_back(placement_lists(mesh_dims, dims, dtype, allowed));
    count_rules(result);
  };
  for (const RuleInput& input : problem_.inputs) {
    add(static_cast<int>(input.shape.size()), input.dtype, input.range ? std::span<const Reduction>() : partials);
  }
  for (const OutputForm& form : forms_.at(usual_output_count_)) add(form.most_dims, form.dtype, partials);
  return result;
}

void Validator::check_sweep(std::span<const Reduction> partials) const { choices(partials); }

std::vector<Rule> Validator::candidates(std::span<const Reduction> partials) const {
  const std::vector<std::vector<Placements>> lists = choices(partials);
  std::vector<Rule> rules(count_rules(lists));
  for (size_t index = 0; index < rules.size(); ++index) {
    size_t stride = rules.size();
    for (size_t tensor = 0; tensor < lists.size(); ++tensor) {
      stride /= lists[tensor].size();
      auto& side = tensor < problem_.inputs.size() ? rules[index].inputs : rules[index].outputs;
      side.push_back(lists[tensor][index / stride % lists[tensor].size()]);
    }
  }
  return rules;
}

SizeCases Validator::size_cases_for(size_t outputs, int64_t split_factor) const {
  SizeCases result = size_cases_;
  for (size_t i = 0; i < problem_.meshes.size() && split_factor > 1 && !problem_.size_names.empty(); ++i) {
    const SizeCases strided = plan_sizes(problem_, trial_op_, problem_.meshes[i], split_factor).cases;
    result.insert(result.end(), strided.begin(), strided.end());
  }
  std::erase_if(result, [&](const auto& size_case) { return size_case->outputs.size() != outputs; });
  return result;
}

std::vector<Decision> Validator::decide(std::span<const Rule> rules, uint64_t seed, bool special_values,
                                        const SizeCases& steered) const {
  std::vector<Decision> decisions(rules.size());
  std::map<std::pair<size_t, int64_t>, std::vector<SweptRule>> alike;
  for (size_t i = 0; i < rules.size(); ++i) {
    alike[{rules[i].outputs.size(), split_factor_of(rules[i])}].push_back({&rules[i], all_conditions, &decisions[i]});
  }
  for (const auto& [key, swept] : alike) {
    const SizeCases size_cases = size_cases_for(key.first, key.second);
    SizeCases with_steered = size_cases;
    std::ranges::copy_if(steered, std::back_inserter(with_steered),
                         [outputs = key.first](const auto& size_case) { return size_case->outputs.size() == outputs; });
    sweep(problem_, trial_op_, with_steered, swept, seed, Special::None);
    if (special_values) try_special_values(problem_, trial_op_, size_cases, swept, seed);
  }
  return decisions;
}

void Validator::try_further(std::span<const SweptRule> rules, const SizeCases& cases, uint64_t seed) const {
  std::map<size_t, std::vector<SweptRule>> alike;
  for (const SweptRule& swept : rules) alike[swept.rule->outputs.size()].push_back(swept);
  for (const auto& [outputs, swept] : alike) {
    SizeCases fitting = cases;
    std::erase_if(fitting, [count = outputs](const auto& size_case) { return size_case->outputs.size() != count; });
    sweep(problem_, trial_op_, fitting, swept, ~seed, Special::None);
  }
}

}  // namespace shardsim::internal::rules
