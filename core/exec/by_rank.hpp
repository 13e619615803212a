#pragma once

#include <cstddef>
#include <vector>

namespace shardsim::internal {

/// A number for each rank in [low, high), and -1 for every other. What concerns a few neighbouring ranks so costs
/// nothing for the rest, which keeps a program with steps for each single rank linear in its length.
class ByRank {
 public:
  ByRank() = default;
  ByRank(int low, int high, int value = -1) : low_(low), values_(high - low, value) {}

  int low() const { return low_; }
  int high() const { return low_ + static_cast<int>(values_.size()); }
  int operator[](int rank) const {
    const auto index = static_cast<size_t>(rank - low_);
    return index < values_.size() ? values_[index] : -1;
  }
  /// For a rank in [low, high).
  void set(int rank, int value) { values_[rank - low_] = value; }

  friend bool operator==(const ByRank&, const ByRank&) = default;

 private:
  int low_ = 0;
  std::vector<int> values_;
};

}  // namespace shardsim::internal
