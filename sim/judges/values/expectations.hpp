#pragma once

#include "sim/runtime/engine.hpp"
#include "sim/runtime/names.hpp"

namespace shardsim::internal {

/// Sets up the checks that a step's "expect" asks for.
class Expectations {
 public:
  Expectations(Engine& engine, Names& names, const Node& scenario);

  /// Looks up the tensors that "equals" names, before the step can assign those names again.
  void prepare(const std::optional<Node>& expect);
  /// `values` are the step's results, or the tensors that it checks; its instructions start at `first_instruction`.
  void add(const Node& expect, const Values& values, size_t first_instruction);

 private:
  void add_for(const Node& expect, const Value& value);
  void check_calls(const Node& expected, size_t first_instruction);
  void check_shapes(const Node& expect, const Value& value);
  void compare_whole(const Value& value, const Value& other, const Tensor& data);
  void compare_shards(const Node& expected, const Value& value);
  Tolerance tolerance_for(DType dtype) const;
  void fail(const std::string& at, std::string message);

  Engine& engine_;
  Names& names_;
  std::optional<double> relative_;
  std::optional<double> absolute_;
  std::map<std::string, Value> earlier_;
};

}  // namespace shardsim::internal
