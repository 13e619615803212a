#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sim/input/json/node.hpp"

namespace shardsim::internal {

/// The integers that the blocks around a step have named, and the expressions that are made of them.
class Indices {
 public:
  /// Refuses a name that is taken, or that an expression could not use.
  void push(const std::string& name, int64_t value);
  size_t size() const { return named_.size(); }
  void keep_first(size_t count) { named_.resize(count); }
  bool has(std::string_view name) const;

  /// Of Python's `+ - * // %`, comparisons, `and`, `or`, `not`, `min`, `max` and `abs`. Throws Refusal.
  int64_t evaluate(std::string_view expression) const;
  /// An integer or a bool, or an expression with or without braces. Throws InputError.
  int64_t evaluate(const Node& node) const;

  /// `step`, with the value of each `{expression}` in its strings. One that is a whole string becomes a number, except
  /// where a name belongs. Unless `is_strict`, braces that hold no expression, and do not start with an index, are
  /// plain text.
  Node filled_into(const Node& step, bool is_strict) const;
  /// " (where i = 3)", or nothing.
  std::string remark() const;

 private:
  class Parser;

  std::vector<std::pair<std::string, int64_t>> named_;
};

}  // namespace shardsim::internal
