#include "sim/judges/proofs/subject.hpp"

namespace shardsim::internal::rules {
namespace {

std::string operand_name(const Op& op, size_t operand) {
  const bool repeats = op.most_operands > std::ssize(op.operands) && operand + 1 >= op.operands.size();
  return repeats ? fmt::format("{}{}", op.operands.back(), operand) : op.operands[operand];
}

}  // namespace

proof::Subject subject_of(const RuleProblem& problem) {
  const std::shared_ptr<const Op>& op = problem.written_as ? problem.written_as : problem.op;
  proof::Subject subject{.is_given_shape = !op->local_shape_param.empty()};
  for (const RuleInput& input : problem.inputs) {
    proof::Subject::Operand operand{{}, input.dtype, operand_name(*op, subject.operands.size())};
    for (const Size& size : input.shape) {
      if (size.is_named()) {
        operand.shape.emplace_back(problem.size_names[size.name]);
      } else {
        operand.shape.emplace_back(size.number);
      }
    }
    if (const auto& range = input.range) {
      operand.low = range->low.is_named() ? 1 : static_cast<double>(range->low.number);
      if (!range->high.is_named())
        operand.high = static_cast<double>(range->high.number - (is_floating(input.dtype) ? 0 : 1));
    }
    subject.operands.push_back(std::move(operand));
  }
  if (op->formula) {
    subject.write = [op, args = problem.written_as ? Args() : problem.args](const Exprs& operands, size_t outputs) {
      return op->formula({operands, args, outputs});
    };
  }
  return subject;
}

}  // namespace shardsim::internal::rules
