#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// The body of a user's op: calls of other ops on named values. A name may be assigned again.
class Composition {
 public:
  struct Call {
    std::shared_ptr<const Op> op;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    /// Bound.
    Args args;
  };

  /// Refuses a name that is read before it is assigned, and nesting or a total of calls past the limits.
  Composition(std::string op_name, std::vector<std::string> input_names, std::vector<std::string> output_names,
              std::vector<Call> body);

  /// Makes the calls in turn, on whatever stands for a tensor: `apply(call, operands)` gives a call's results.
  template <class T, class Apply>
  std::vector<T> interpret(std::vector<T> values, const Apply& apply) const {
    const auto pick = [&](const Numbers& numbers) {
      std::vector<T> picked;
      picked.reserve(numbers.size());
      for (const int number : numbers) picked.push_back(values[number]);
      return picked;
    };
    for (size_t i = 0; i < calls.size(); ++i) {
      std::vector<T> results = apply(calls[i], pick(operands_[i]));
      check_result_count(calls[i], results.size());
      for (T& result : results) values.push_back(std::move(result));
    }
    return pick(results_);
  }

  const std::string name;
  const std::vector<std::string> inputs;
  const std::vector<std::string> outputs;
  const std::vector<Call> calls;

 private:
  /// Values are numbered as they come into being: the inputs, and then each call's results.
  using Numbers = std::vector<int>;

  void check_result_count(const Call& call, size_t count) const;

  std::vector<Numbers> operands_;
  Numbers results_;
};

/// An op whose forward, gradient and formula take the calls in turn. It has no rules: placed operands go through the
/// calls one by one.
std::shared_ptr<const Op> compose(Composition composition);

}  // namespace shardsim::internal
