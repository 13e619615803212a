#include "sim/judges/proofs/directed_search.hpp"

#include "sim/judges/rules/leads.hpp"

namespace shardsim::internal::rules {
namespace {

constexpr size_t most_searched_meshes = 3;

/// Its first case, which has even shards if any has.
const SizeCase& plain_case_on(const Dims& mesh, const Validator& validator) {
  return **std::ranges::find(validator.size_cases(), mesh, [](const auto& size_case) { return size_case->mesh; });
}

void add_sizes(SizeCases& cases, const std::vector<std::string>& names, const RuleProblem& problem,
               const SizeCase& plain) {
  constexpr int64_t every_size_to = 64;
  constexpr int64_t longest = 1 << 12;
  for (int64_t size = 1; size <= longest; size += size < every_size_to ? 1 : size / 2 + plain.ranks() - 1) {
    std::vector<int64_t> sizes = plain.sizes;
    for (const std::string& name : names)
      sizes[std::ranges::find(problem.size_names, name) - problem.size_names.begin()] = size;
    try {
      std::shared_ptr<const SizeCase> size_case = make_size_case(problem, plain.mesh, sizes);
      if (size_case->elements() > most_cheap_elements) return;
      cases.push_back(std::move(size_case));
    } catch (const Refusal&) {
      continue;
    }
  }
}

void add_values(SizeCases& cases, const std::vector<int>& operands, const Validator& validator, const SizeCase& plain) {
  const RuleProblem& problem = validator.problem();
  const auto usual = std::make_shared<const Point>(usual_point(problem, validator.trial_op(), plain));
  Leads leads;
  for (const int operand : operands) {
    // Large integers wrap round, which is for `special_values` to try.
    if (!is_floating(problem.inputs[operand].dtype)) continue;
    ValueLine line{usual, *usual, Point(usual->size())};
    line.direction[operand] = std::exchange(line.origin[operand], Numbers((*usual)[operand].size()));
    const auto scaling = std::make_shared<const ValueLine>(std::move(line));
    for (int exponent = -48; exponent <= 48; exponent += 3) {
      leads.points.push_back({scaling, std::ldexp(exponent % 2 == 0 ? 1 : -1, exponent)});
    }
  }
  if (!leads.points.empty()) cases.push_back(with_leads(plain, std::make_shared<const Leads>(std::move(leads))));
}

}  // namespace

SizeCases cases_toward(const proof::Hindrance& hindrance, const Validator& validator) {
  const RuleProblem& problem = validator.problem();
  SizeCases cases;
  for (const Dims& mesh : std::span(problem.meshes).first(std::min(problem.meshes.size(), most_searched_meshes))) {
    const SizeCase& plain = plain_case_on(mesh, validator);
    if (plain.elements() > most_cheap_elements) continue;
    if (!hindrance.is_about_sizes) add_values(cases, hindrance.operands, validator, plain);
    if (!hindrance.sizes.empty()) add_sizes(cases, hindrance.sizes, problem, plain);
  }
  return cases;
}

std::optional<int64_t> other_breaking_count(const RuleProblem& problem, const Rule& rule, Condition condition,
                                            uint64_t seed) {
  if (problem.meshes.front().size() != 1) return std::nullopt;
  for (const int64_t ranks : {2, 3, 4, 5, 7, 8, 12, 16}) {
    if (std::ranges::count(problem.meshes, Dims{ranks}) > 0) continue;
    RuleProblem other = problem;
    other.meshes = {{ranks}};
    try {
      if (Validator(other).decide({&rule, 1}, seed)[0].under(condition).refuted_by) return ranks;
    } catch (const Refusal&) {
      break;
    }
  }
  return std::nullopt;
}

}  // namespace shardsim::internal::rules
