#include "sim/judges/training/holdings.hpp"

#include <algorithm>
#include <cmath>

namespace shardsim::internal::training {
namespace {

template <class Visit>
void for_each_value(const Piece& piece, const Visit& visit) {
  for_each_element(*piece.location, [&](const Stretch& /*stretch*/, int64_t local, int64_t position) {
    visit(position, element(piece.values, local));
  });
}

}  // namespace

Holdings::Holdings(std::span<const TrainingRecord> records, std::span<const Locations> locations) : records_(records) {
  for (const bool is_in_module : {false, true}) {
    for (int rank = 0; rank < std::ssize(records); ++rank) {
      for (int tensor = 0; tensor < std::ssize(locations[rank]); ++tensor) {
        if (records[rank].tensors[tensor].is_in_module != is_in_module) continue;
        for (const Stretch& stretch : locations[rank][tensor]) {
          std::vector<Holding>& holdings = by_target_[stretch.target];
          if (holdings.empty() || holdings.back().rank != rank || holdings.back().tensor != tensor)
            holdings.push_back({rank, tensor, {}});
          holdings.back().location.push_back(stretch);
        }
      }
    }
  }
}

template <class Choose>
Pieces Holdings::pieces_of(int target, const Choose& choose) const {
  Pieces pieces;
  const auto found = by_target_.find(target);
  if (found == by_target_.end()) return pieces;
  for (const Holding& holding : found->second) {
    const TrainingRecord& record = records_[holding.rank];
    const Tensor values = choose(record, holding.tensor);
    if (values.defined() && values.numel() == record.snapshots[0].weights[holding.tensor].numel())
      pieces.push_back({holding.rank, values, &holding.location, record.tensors[holding.tensor].epsilon});
  }
  return pieces;
}

Pieces Holdings::weights(int target, int snapshot) const {
  const bool has_masters =
      !pieces_of(target, [](const TrainingRecord& record, int tensor) {
         return record.tensors[tensor].is_in_module ? Tensor() : record.snapshots[0].weights[tensor];
       }).empty();
  return pieces_of(target, [&](const TrainingRecord& record, int tensor) {
    const Tensor& values = record.snapshots[snapshot].weights[tensor];
    // A script that gathers parameters only as it needs them never gathers those of its last step.
    const bool is_never_gathered = has_masters && snapshot > 1 && snapshot == record.steps() &&
                                   record.tensors[tensor].is_in_module &&
                                   are_identical(values, record.snapshots[snapshot - 1].weights[tensor]);
    return is_never_gathered ? Tensor() : values;
  });
}

Pieces Holdings::last_weights(int target) const {
  return pieces_of(target,
                   [](const TrainingRecord& record, int tensor) { return record.snapshots.back().weights[tensor]; });
}

Pieces Holdings::gradients(int target, int step) const {
  return pieces_of(target,
                   [&](const TrainingRecord& record, int tensor) { return record.snapshots[step].gradients[tensor]; });
}

Numbers first_of(const Pieces& pieces, Numbers base) {
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
    for_each_value(*piece, [&](int64_t position, double value) { base[position] = value; });
  }
  return base;
}

Numbers mean_of(const Pieces& pieces, Numbers base, double scale) {
  std::vector<int> counts(base.size());
  for (const Piece& piece : pieces) {
    for_each_value(piece, [&](int64_t at, double value) { base[at] = (counts[at]++ > 0 ? base[at] : 0) + value; });
  }
  for (size_t i = 0; i < base.size(); ++i) base[i] *= counts[i] > 0 ? scale / counts[i] : 1;
  return base;
}

Numbers farthest_of(const Pieces& pieces, const Numbers& wanted, double factor, Numbers base) {
  Numbers gaps(base.size(), -1);
  for (const Piece& piece : pieces) {
    for_each_value(piece, [&](int64_t position, double value) {
      const double gap = std::isfinite(value) ? std::abs(value - factor * wanted[position]) : HUGE_VAL;
      if (gap <= gaps[position]) return;
      gaps[position] = gap;
      base[position] = value;
    });
  }
  return base;
}

std::pair<Numbers, Numbers> side_by_side(const Piece& piece, const Numbers& whole) {
  std::pair<Numbers, Numbers> sides;
  for_each_value(piece, [&](int64_t position, double value) {
    sides.first.push_back(value);
    sides.second.push_back(whole[position]);
  });
  return sides;
}

std::vector<int> unequal_replicas(const Pieces& pieces, int64_t count, double gap) {
  const Numbers first = first_of(pieces, Numbers(count));
  for (const Piece& piece : pieces) {
    const auto [own, others] = side_by_side(piece, first);
    if (distance(own, others) <= gap) continue;
    const int64_t at = piece.location->front().position;
    const auto has_it = [&](const Stretch& one) { return one.position <= at && at < one.position + one.length; };
    const auto holder =
        std::ranges::find_if(pieces, [&](const Piece& one) { return std::ranges::any_of(*one.location, has_it); });
    return {holder->rank, piece.rank};
  }
  return {};
}

}  // namespace shardsim::internal::training
