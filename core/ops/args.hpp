#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/scalar.hpp"

namespace shardsim::internal {

using Integers = std::vector<int64_t>;
/// None, a number or bool, a word (a dtype's name too), or a list of integers.
using ArgValue = std::variant<std::monostate, Scalar, std::string, Integers>;

/// The arguments of a call that are not tensors, under PyTorch's names. The typed getters are for arguments that
/// `Op::bind` has checked.
class Args {
 public:
  using Entry = std::pair<std::string, ArgValue>;

  Args() = default;
  Args(std::initializer_list<Entry> entries) : entries_(entries) {}
  explicit Args(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  /// Adds or replaces.
  void set(std::string_view name, ArgValue value);
  /// Present, and not None.
  bool has(std::string_view name) const;
  /// None if it is absent.
  const ArgValue& value(std::string_view name) const;
  Scalar scalar(std::string_view name) const;
  int64_t integer(std::string_view name) const { return scalar(name).integer(); }
  double real(std::string_view name) const { return scalar(name).real(); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  const std::string& word(std::string_view name) const;
  const Integers& integers(std::string_view name) const;
  DType dtype(std::string_view name) const;

  const std::vector<Entry>& entries() const { return entries_; }
  /// Tells 1 from 1.0 and 0.0 from -0.0, and takes NaN as equal to itself: it decides cache hits.
  friend bool operator==(const Args& a, const Args& b);
  uint64_t hash() const;

 private:
  std::vector<Entry> entries_;
};

/// "dim=[0], keepdim=true".
std::string to_string(const Args& args);

}  // namespace shardsim::internal
