#include "sim/judges/proofs/subject.hpp"

namespace shardsim::internal::rules {
namespace {

std::string operand_name(const Op& op, size_t operand, size_t count) {
  if (op.most_operands <= std::ssize(op.operands)) return op.operands[operand];
  const size_t repeating = op.operands.size() - 1 - op.operands_after_repeat;
  if (operand < repeating) return op.operands[operand];
  if (operand + op.operands_after_repeat >= count) return op.operands[op.operands.size() - (count - operand)];
  return fmt::format("{}{}", op.operands[repeating], operand);
}

}  // namespace

proof::Subject subject_of(const RuleProblem& problem) {
  const std::shared_ptr<const Op>& op = problem.written_as ? problem.written_as : problem.op;
  proof::Subject subject{.is_given_shape = !op->local_shape_param.empty()};
  for (const RuleInput& input : problem.inputs) {
    proof::Subject::Operand operand{{}, input.dtype, operand_name(*op, subject.operands.size(), problem.inputs.size())};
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
