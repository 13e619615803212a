#pragma once

#include "sim/judges/order/order_check.hpp"

namespace shardsim::internal {

/// How many ranks' calls a message lists.
inline constexpr size_t most_order_lines = 8;

/// The instructions that involve other ranks, as each rank meets them. Ranks that run the same ones share a list.
class Calls {
 public:
  /// Of the instructions from `first` on.
  Calls(const Code& code, const std::vector<StepLabel>& steps, int first);
  /// Of code that grows, each of whose instructions is for one rank. It starts with none.
  Calls(const Code& code, const std::vector<StepLabel>& steps);
  void append(int index) { by_class_[(*this)[index].ranks->low()].push_back(index); }

  const Partition& classes() const { return *classes_; }
  /// Indices of instructions, ascending.
  const std::vector<int>& of_rank(int rank) const { return by_class_[classes_->class_of[rank]]; }
  const Instruction& operator[](int index) const { return code_.instructions[index]; }
  const StepLabel& label(int index) const { return steps_[(*this)[index].step]; }
  /// The Post or collective that a wait is for. Any other call stands for itself.
  int posted_by(int index) const;
  const Groups& groups_of(int index) const;

  /// `all_reduce (sum) over dp of g (float32 [4])`, as `rank` makes it.
  std::string describe(int index, int rank) const;
  /// `at y, line 12`.
  std::string locate(int index) const;
  /// One line for each thing that was being sent.
  std::string describe_sides(std::vector<Arrival> arrivals) const;
  Failure failure(FailureKind kind, int index, std::string message) const;

 private:
  const Code& code_;
  const std::vector<StepLabel>& steps_;
  const Partition* classes_;
  std::vector<std::vector<int>> by_class_;
};

/// Of a Post or a Wait; null for any other instruction.
const Message* message_of(const Instruction& instruction);
bool involves_others(const Instruction& instruction);

}  // namespace shardsim::internal
