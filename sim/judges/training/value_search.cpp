#include "sim/judges/training/value_search.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/base/random.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal::training {
namespace {

/// So many values in a row do not match by chance, even in bfloat16.
constexpr int64_t convincing_length = 4;
constexpr int64_t window_length = 32;
constexpr size_t most_places_tried = 1 << 14;
/// A matrix of which none of so many elements is found is not there.
constexpr int64_t patience = 4096;

}  // namespace

Keys keys_of(std::span<const Tensor> history, DType dtype) {
  Keys keys(history[0].numel());
  for (const Tensor& tensor : history) {
    const Tensor rounded = size_of(dtype) < size_of(tensor.dtype()) ? widened(cast(tensor, dtype)) : tensor;
    // Adding zero makes -0 into 0.
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = mix(keys[i], std::bit_cast<uint64_t>(element(rounded, i) + 0.0));
  }
  return keys;
}

ValueSearch::ValueSearch(const std::vector<Keys>& targets) {
  for (const Keys& target : targets) {
    starts_.push_back(std::ssize(keys_));
    keys_.insert(keys_.end(), target.begin(), target.end());
  }
  starts_.push_back(std::ssize(keys_));
  sorted_.resize(keys_.size());
  std::iota(sorted_.begin(), sorted_.end(), 0);
  std::ranges::stable_sort(sorted_, {}, [&](int64_t place) { return keys_[place]; });
}

int ValueSearch::target_at(int64_t place) const {
  return static_cast<int>(std::ranges::upper_bound(starts_, place) - starts_.begin()) - 1;
}

std::span<const int64_t> ValueSearch::places_of(uint64_t key) const {
  const auto found = std::ranges::equal_range(sorted_, key, {}, [&](int64_t place) { return keys_[place]; });
  return {found.begin(), found.end()};
}

ValueSearch::Match ValueSearch::grown(const Keys& keys, Interval part, int64_t local, int64_t place) const {
  const auto matches = [&](int64_t index) {
    const int64_t there = place + index - local;
    return index >= part.begin && index < part.end && there >= 0 && there < std::ssize(keys_) &&
           keys[index] == keys_[there];
  };
  if (!matches(local)) return {};
  int64_t begin = local;
  int64_t end = local + 1;
  while (matches(begin - 1)) --begin;
  while (matches(end)) ++end;
  return {begin, place + begin - local, end - begin};
}

ValueSearch::Match ValueSearch::seek(const Keys& keys, Interval part, int preferred, int64_t& window_end) const {
  std::span<const int64_t> rarest;
  int64_t anchor = -1;
  window_end = part.begin;
  for (int looked_at = 0; window_end < part.end && looked_at < window_length && rarest.size() != 1; ++window_end) {
    if (window_end > part.begin && keys[window_end] == keys[window_end - 1]) continue;
    ++looked_at;
    const std::span<const int64_t> places = places_of(keys[window_end]);
    if (places.empty() || (anchor >= 0 && places.size() >= rarest.size())) continue;
    rarest = places;
    anchor = window_end;
  }
  Match best;
  const auto merit = [&](const Match& match) { return std::pair(match.length, target_at(match.start) == preferred); };
  for (const int64_t place : rarest.first(std::min(rarest.size(), most_places_tried))) {
    const Match match = grown(keys, part, anchor, place);
    if (match.length >= best.length && merit(match) > merit(best)) best = match;
  }
  return best;
}

bool ValueSearch::is_convincing(const Keys& keys, const Match& match, int64_t row_length) const {
  if (match.length == 0) return false;
  const auto values = std::span(keys).subspan(match.local, match.length);
  const bool varies = std::ranges::adjacent_find(values, std::not_equal_to()) != values.end();
  if (!varies && places_of(values[0]).size() > 1 && row_length > 1) return false;
  const int target = target_at(match.start);
  const bool is_cut_off = match.local == 0 || match.local + match.length == std::ssize(keys);
  const bool is_whole_target = match.start == starts_[target] && match.start + match.length == starts_[target + 1];
  return match.length >= std::min(row_length, convincing_length) || is_cut_off || is_whole_target;
}

void ValueSearch::find_part(const Keys& keys, Interval part, int64_t row_length, int preferred,
                            std::vector<Match>& found) const {
  while (part.size() > 0) {
    // Rows follow one another, or lie as far apart as the last two.
    Match next;
    Match strided;
    if (!found.empty()) {
      const Match& last = found.back();
      if (last.local + last.length == part.begin) next = grown(keys, part, part.begin, last.start + last.length);
      if (found.size() > 1 && part.size() == row_length)
        strided = grown(keys, part, part.begin, 2 * last.start - found[found.size() - 2].start);
    }
    Match best = strided.length == part.size() ? strided : next;
    int64_t window_end = part.end;
    if (best.length < part.size()) {
      const Match sought = seek(keys, part, found.empty() ? preferred : target_at(found.back().start), window_end);
      if (is_convincing(keys, sought, row_length)) {
        find_part(keys, {part.begin, sought.local}, row_length, preferred, found);
        best = sought;
      }
    }
    if (best.length > 0) found.push_back(best);
    part.begin = best.length > 0 ? best.local + best.length : window_end;
  }
}

Location ValueSearch::find(const Keys& keys, int64_t row_length, int preferred, std::optional<Stretch> after) const {
  std::vector<Match> found;
  if (after) found.push_back({0, starts_[after->target] + after->position + 1, 0});
  for (int64_t begin = 0; begin < std::ssize(keys) && (begin < patience || !found.empty()); begin += row_length) {
    find_part(keys, {begin, begin + row_length}, row_length, preferred, found);
  }
  Location location;
  for (Match match : found) {
    while (match.length > 0) {
      const int target = target_at(match.start);
      const int64_t length = std::min(match.length, starts_[target + 1] - match.start);
      append(location, {target, match.local, match.start - starts_[target], length});
      match = {match.local + length, match.start + length, match.length - length};
    }
  }
  return location;
}

}  // namespace shardsim::internal::training
