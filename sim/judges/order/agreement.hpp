#pragma once

#include <climits>
#include <map>
#include <memory>
#include <tuple>

#include "sim/judges/order/order_calls.hpp"

namespace shardsim::internal {

/// Which of one side's names have met which other names of the other side. The sides have used the same names in
/// another order exactly if these links close a cycle.
class NameLinks {
 public:
  using Names = std::vector<std::string>;
  /// Shared, as each member of a large group may have a link to it.
  using Meeting = std::shared_ptr<const std::vector<Arrival>>;

  bool has(const Names& ours, const Names& theirs) const;
  /// Gives the meeting that the cycle began with, if this link closes one.
  const Meeting* add(const Names& ours, const Names& theirs, Meeting meeting);

 private:
  std::map<Names, std::map<Names, Meeting>> links_;
};

/// When two shapes agree. A real backend sees only memory, so there a dimension of 1 does not count, and a flat buffer
/// fits any of its length. Two other shapes of one length are still taken for a mistake.
enum class ShapeRule : uint8_t { Equal, SameMemory };

/// Judges the calls that meet. Of several mismatches it keeps the one that comes first in the program.
class Agreement {
 public:
  explicit Agreement(const Calls& calls, ShapeRule shape_rule = ShapeRule::Equal)
      : calls_(calls), shape_rule_(shape_rule) {}

  /// These say whether the calls can go ahead. `room` has a whole group.
  bool admits_collective(const std::vector<Arrival>& room);
  bool admits_message(Arrival earlier, Arrival later);

  /// The mismatch and its sides, or else any warning.
  OrderFindings findings() const;
  bool has_mismatch() const { return mismatch_.has_value(); }

 private:
  /// Empty if each member receives what the others say that they send it.
  std::string unequal_amounts(const std::vector<Arrival>& room) const;
  /// `meeting` is made from the room when it is first needed.
  void compare_names(Arrival first, Arrival member, const std::vector<Arrival>& room, NameLinks::Meeting& meeting);
  void note_mismatch(const std::string& headline, const std::vector<Arrival>& arrivals);

  const Calls& calls_;
  ShapeRule shape_rule_;
  /// By the identity of the groups, and the classes of the two sides.
  std::map<std::tuple<int, int, int>, NameLinks> name_links_;
  std::optional<Failure> mismatch_;
  int mismatch_index_ = INT_MAX;
  std::vector<Arrival> mismatched_;
  std::optional<Warning> names_differ_;
};

}  // namespace shardsim::internal
