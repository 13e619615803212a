#include "sim/runtime/parcels.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/base/errors.hpp"
#include "core/exec/mover.hpp"

namespace shardsim::internal {
namespace {

int64_t start_for(const Parcel& parcel, int place) {
  if (!parcel.is_cut) return 0;
  if (parcel.sent.size() == 1) return place * parcel.sent[0];
  return std::accumulate(parcel.sent.begin(), parcel.sent.begin() + place, int64_t{0});
}

std::vector<Piece> pieces_for(int place, const Groups& group, const std::vector<const Parcel*>& parcels) {
  std::vector<Piece> pieces;
  int64_t filled = 0;
  for (int from = 0; from < group.size; ++from) {
    const Parcel& parcel = *parcels[from];
    const int64_t count = parcel.count_for(place);
    // A reduction has one result, which each member cuts its own piece from.
    if (count == 0 || (parcel.reduction && from != place)) continue;
    pieces.push_back({group.listed[from], {start_for(parcel, place)}, {filled}, {count}});
    filled += count;
  }
  return pieces;
}

}  // namespace

void check_parcel(const Parcel& parcel, int members) {
  const auto fits = [&](int place) {
    return parcel.count_for(place) >= 0 &&
           start_for(parcel, place) + parcel.count_for(place) <= parcel.elements.numel();
  };
  bool is_sound = parcel.sent.size() == 1 || std::ssize(parcel.sent) == members;
  for (int place = 0; is_sound && place < members; ++place) is_sound = fits(place);
  if (!is_sound) refuse("a buffer of {} element(s) does not hold what its call sends", parcel.elements.numel());
}

Tensors deliver_parcels(const Machine& machine, const Groups& group, const std::vector<const Parcel*>& parcels) {
  const Parcel& first = *parcels[0];
  const bool all_get_the_same =
      std::ranges::all_of(parcels, [](const Parcel* parcel) { return !parcel->is_cut && parcel->sent.size() == 1; });
  const Partition* receivers = all_get_the_same ? group.partition : group.places;

  std::vector<std::vector<Piece>> pieces;
  std::vector<Dims> shapes;
  for (const int rank : receivers->first_rank) {
    const std::vector<Piece>& own = pieces.emplace_back(pieces_for(group.index_of(rank), group, parcels));
    shapes.push_back({own.empty() ? 0 : own.back().target[0] + own.back().extent[0]});
  }
  const std::shared_ptr<const Shapes> outputs = machine.world.shapes(receivers, std::move(shapes));

  Shards input{machine.maps.get(group.places, group.places)};
  for (const int rank : input.map->blocks->first_rank) input.blocks.push_back(parcels[group.index_of(rank)]->elements);
  const std::array lanes{Lane{std::move(input), first.elements.dtype(), outputs->classes,
                              [&](int rank) -> const Dims& { return outputs->on(rank); }}};
  const bool averages = first.reduction == Reduction::Avg;
  const Collective collective{
      .kind = first.reduction ? CollectiveKind::AllReduce : CollectiveKind::AllGather,
      .groups = &group,
      .routes = {{[&](int rank, const Shards& /*input*/) { return pieces[receivers->class_of[rank]]; }, receivers}},
      .reduction = Placement::partial(averages ? Reduction::Sum : first.reduction.value_or(Reduction::Sum)),
      .divisor = averages ? group.size : 1};

  const Shards received = run_collective(machine, collective, group.partition, lanes)[0];
  Tensors by_place;
  by_place.reserve(group.listed.size());
  for (const int rank : group.listed) by_place.push_back(received.on(rank));
  return by_place;
}

}  // namespace shardsim::internal
