#pragma once

#include "sim/judges/values/flow.hpp"
#include "sim/judges/values/twin_check.hpp"
#include "sim/runtime/program_lowering.hpp"

namespace shardsim::internal {

/// Sets up the checks that a step's expectations ask for, and notes a result that nothing checks.
class ExpectationCheck {
 public:
  ExpectationCheck(Code& code, Lowering& lowering, ProgramLowering& program, Checker& checker,
                   StatedTolerance tolerance, const Flow& flow, Twin& twin)
      : code_(code),
        lowering_(lowering),
        program_(program),
        checker_(checker),
        log_(checker.log()),
        tolerance_(tolerance),
        flow_(flow),
        twin_(twin) {}

  /// Before a step is lowered. It looks up the tensors that "equals" and "of" name, as the step may assign those names
  /// again.
  void prepare(const StepTaken& taken);
  /// After it. `values` are its results, or the tensors that it checks.
  void add(const Values& values);

 private:
  /// What a check keeps of this class, which is gone by the time that it runs.
  struct Yardstick {
    std::optional<Difference> compare(const Subject& subject, Basis basis, const Whole& got,
                                      const Tensor& wanted) const;
    std::string describe(const Difference& difference, const Tensor& got, const Tensor& wanted, std::string_view where,
                         std::string_view source) const;

    Checker& checker;
    StatedTolerance tolerance;
  };

  void add_stated(const Expectations& expect, const Values& values);
  void add_for(const Expectation& expect, const Value& value);
  void check_nothing_is_expected_of(Ranks outsiders, const Expectation& expect, const std::string& name);
  void check_calls(const CallCounts& wanted);
  void check_shapes(const Expectation& expect, const Value& value);
  void compare_whole(const Value& value, const Value& other, const Tensor& data);
  void compare_shards(const std::vector<Literal>& expected, const Value& value);
  void compare_gradient(const Expectation::Gradient& gradient, const Value& value);
  void weaken(const std::string& reason);
  void fail(const std::string& at, std::string message);

  Code& code_;
  Lowering& lowering_;
  ProgramLowering& program_;
  Checker& checker_;
  FindingsLog& log_;
  StatedTolerance tolerance_;
  const Flow& flow_;
  Twin& twin_;
  /// By loss.
  std::map<Value, std::shared_ptr<GradientReference>> references_;
  /// Of the current step.
  StepTaken taken_{};
  size_t first_instruction_ = 0;
  std::map<std::string, Value> earlier_;
  std::map<std::string, Value> loss_of_;
};

}  // namespace shardsim::internal
