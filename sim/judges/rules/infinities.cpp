#include "sim/judges/rules/infinities.hpp"

#include "core/base/random.hpp"
#include "sim/judges/rules/trial_tensors.hpp"

namespace shardsim::internal::rules {
namespace {

template <class Test>
bool all_floats(const Tensors& plain, const Test& test) {
  return std::ranges::all_of(plain, [&](const Tensor& tensor) { return std::ranges::all_of(floats_of(tensor), test); });
}

bool is_finite_number(double value) { return std::isfinite(value); }

bool come_from_arguments(const RuleProblem& problem, const TrialOp& trial_op, const Tensors& inputs,
                         const Results& outputs) {
  if (trial_op.infinities().empty()) return false;
  if (problem.accepts_abstract) {
    return all_floats(plain_results(trial_op.run_with_finite_arguments(inputs)), is_finite_number);
  }
  // A kernel's arguments cannot be changed, so this goes by values that are too tame for a pole or an overflow.
  const auto is_named = [&](double value) {
    return std::isfinite(value) || std::ranges::count(trial_op.infinities(), value) > 0;
  };
  return all_floats(outputs, is_named) &&
         all_floats(inputs, [](double value) { return value != 0 && std::abs(value) <= 32; });
}

/// A mask's infinities stay where they are whatever the numbers, while a pole's move with them or take their sign.
bool come_from_masks(const RuleProblem& problem, const TrialOp& trial_op, const Tensors& inputs,
                     const Results& outputs) {
  const auto has_nothing_else = [](const Tensor& output) {
    return !floats_of(output).empty() && std::ranges::none_of(floats_of(output), is_finite_number);
  };
  if (std::ranges::any_of(outputs, has_nothing_else)) return false;
  const auto is_free = [&](int input) {
    return !problem.inputs[input].range && problem.inputs[input].dtype != DType::Bool;
  };
  Random random(0);
  for (int negated = -1; negated < std::ssize(inputs); ++negated) {
    if (negated >= 0 && !is_free(negated)) continue;
    Tensors others = inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const auto tame = [&](int64_t /*index*/) { return (i == negated ? -1 : 1) * (1 + random.uniform()); };
      if (is_free(i)) others[i] = make_tensor(inputs[i].shape(), inputs[i].dtype(), tame);
    }
    const auto stays = [&](double before, double after) {
      return std::isfinite(before) || before == after || (negated >= 0 && std::isnan(after));
    };
    const auto all_stay = [&](const Tensor& before, const Tensor& after) {
      return std::ranges::equal(floats_of(before), floats_of(after), stays);
    };
    if (!std::ranges::equal(outputs, plain_results(trial_op.run(others, trial_op.args())), all_stay)) return false;
  }
  return true;
}

}  // namespace

bool can_be_compared(const RuleProblem& problem, const TrialOp& trial_op, const Tensors& inputs,
                     const Results& outputs) {
  if (all_floats(outputs, is_finite_number)) return true;
  if (!all_floats(outputs, [](double value) { return !std::isnan(value); })) return false;
  try {
    return come_from_arguments(problem, trial_op, inputs, outputs) ||
           come_from_masks(problem, trial_op, inputs, outputs);
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace shardsim::internal::rules
