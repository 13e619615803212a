#pragma once

#include <span>
#include <vector>

#include "sim/judges/training/location.hpp"

namespace shardsim::internal::training {

/// One for each element of a tensor. Elements with equal keys are taken to be equal.
using Keys = std::vector<uint64_t>;

/// From an element's values in all of `history`, each first rounded to `dtype`.
Keys keys_of(std::span<const Tensor> history, DType dtype = DType::Float64);

/// Finds where a tensor's values lie in some others. Random floats are nearly unique, so a few in a row settle it.
/// A constant stretch is found only where it carries on from one that is not.
class ValueSearch {
 public:
  /// By target. Those that are not to be searched are empty.
  explicit ValueSearch(const std::vector<Keys>& targets);

  /// Each row of `row_length` elements is looked for by itself, so that a chance match cannot run on into the next.
  /// Of equal finds, one in `preferred` is taken. `after` is the element that the first may follow on from.
  Location find(const Keys& keys, int64_t row_length, int preferred = -1, std::optional<Stretch> after = {}) const;

 private:
  /// `length` keys from `local` on are those from `start` on in `keys_`.
  struct Match {
    int64_t local = 0;
    int64_t start = 0;
    int64_t length = 0;
  };

  int target_at(int64_t place) const;
  std::span<const int64_t> places_of(uint64_t key) const;
  /// The longest match within `part` that has `local` at `place`.
  Match grown(const Keys& keys, Interval part, int64_t local, int64_t place) const;
  /// Looks round the rarest of the first keys of `part`, which all come before `window_end`.
  Match seek(const Keys& keys, Interval part, int preferred, int64_t& window_end) const;
  bool is_convincing(const Keys& keys, const Match& match, int64_t row_length) const;
  void find_part(const Keys& keys, Interval part, int64_t row_length, int preferred, std::vector<Match>& found) const;

  /// All targets, end to end, and where each starts.
  Keys keys_;
  std::vector<int64_t> starts_;
  /// Places in `keys_`, in the order of their keys.
  std::vector<int64_t> sorted_;
};

}  // namespace shardsim::internal::training
