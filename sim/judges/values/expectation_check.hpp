#pragma once

#include "sim/judges/values/checker.hpp"
#include "sim/runtime/program_lowering.hpp"

namespace shardsim::internal {

/// Sets up the checks that a step's expectations ask for.
class ExpectationCheck {
 public:
  ExpectationCheck(Code& code, ProgramLowering& program, Checker& checker, FindingsLog& log, StatedTolerance tolerance)
      : code_(code), program_(program), checker_(checker), log_(log), tolerance_(tolerance) {}

  /// Before a step is lowered. It looks up the tensors that "equals" names, as the step may assign those names again.
  void prepare(const std::optional<Expectations>& expect, std::optional<int> index);
  /// After it. `values` are its results, or the tensors that it checks.
  void add(const Expectations& expect, const Values& values);

 private:
  void add_for(const Expectation& expect, const Value& value);
  void check_calls(const CallCounts& wanted);
  void check_shapes(const Expectation& expect, const Value& value);
  void compare_whole(const Value& value, const Value& other, const Tensor& data);
  void compare_shards(const std::vector<Literal>& expected, const Value& value);
  Tolerance tolerance_for(DType dtype) const;
  void fail(const std::string& at, std::string message);

  Code& code_;
  ProgramLowering& program_;
  Checker& checker_;
  FindingsLog& log_;
  StatedTolerance tolerance_;
  /// Of the current step.
  std::optional<int> index_;
  size_t first_instruction_ = 0;
  std::map<std::string, Value> earlier_;
};

}  // namespace shardsim::internal
