#include "core/exec/native.hpp"

#include <map>

#include "core/exec/folding.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;

/// MPI counts in int, and inside a collective it may count a whole buffer, in elements or in bytes.
constexpr int64_t most_buffer_bytes = INT32_MAX;

/// Boxes that travel together, one after another, each with the index of its lane.
struct Parcel {
  std::vector<std::pair<size_t, Piece>> boxes;
  int64_t elements = 0;

  void add(size_t lane, const Piece& piece) {
    boxes.emplace_back(lane, piece);
    elements += product(piece.extent);
  }

  /// Visits each box with its place in `buffer`.
  template <class Visit>
  void lay_out(const Tensor& buffer, int64_t offset, const Visit& visit) const {
    for (const auto& [lane, piece] : boxes) {
      visit(lane, piece, reshape(narrow(buffer, 0, offset, product(piece.extent)), piece.extent));
      offset += product(piece.extent);
    }
  }
};

/// What one group sends: a send buffer has a slot for each destination that gets something of its own, and a receive
/// buffer has one for each source that is not reduced with the others.
class GroupTraffic {
 public:
  GroupTraffic(const Collective& collective, std::span<const Lane> lanes, std::vector<int> ranks)
      : members(std::move(ranks)),
        by_destination_(collective.kind == Kind::ReduceScatter || collective.kind == Kind::AllToAll),
        by_source_(collective.kind == Kind::AllGather || collective.kind == Kind::AllToAll) {
    for (int to = 0; to < send_slots(); ++to) {
      for (size_t lane = 0; lane < lanes.size(); ++lane) {
        for (const Piece& piece : collective.routes[lane].pieces(members[to], lanes[lane].input)) {
          source = collective.groups->index_of(piece.from);
          Parcel& parcel = parcels_[key(source, to)];
          parcel.add(lane, piece);
          slot = std::max(slot, parcel.elements);
        }
      }
    }
  }

  int send_slots() const { return by_destination_ ? static_cast<int>(members.size()) : 1; }
  int receive_slots() const { return by_source_ ? static_cast<int>(members.size()) : 1; }
  /// The elements of the longer of a member's two buffers.
  int64_t longest_buffer() const { return slot * std::max(send_slots(), receive_slots()); }
  const Parcel& parcel(int from, int to) { return parcels_[key(from, to)]; }

  std::vector<int> members;
  int64_t slot = 0;
  /// The member that a broadcast is from.
  int source = 0;

 private:
  std::pair<int, int> key(int from, int to) const { return {by_source_ ? from : 0, by_destination_ ? to : 0}; }

  bool by_destination_;
  bool by_source_;
  std::map<std::pair<int, int>, Parcel> parcels_;
};

GroupCall packed(const Machine& machine, const Collective& collective, std::span<const Lane> lanes, DType dtype,
                 GroupTraffic& group) {
  GroupCall call{.source = group.source};
  for (int from = 0; from < std::ssize(group.members); ++from) {
    const int rank = group.members[from];
    Device* device = machine.device_of(rank);
    call.owners.push_back(machine.owner_of(rank));
    if (lanes.empty()) continue;
    call.send.push_back(contiguous(full({group.send_slots() * group.slot}, 0, dtype, device)));
    call.receive.push_back(Tensor::empty({group.receive_slots() * group.slot}, dtype, device));
    if (device == nullptr || (collective.kind == Kind::Broadcast && from != group.source)) continue;
    for (int to = 0; to < group.send_slots(); ++to) {
      group.parcel(from, to).lay_out(
          call.send.back(), to * group.slot, [&](size_t lane, const Piece& piece, const Tensor& place) {
            const Tensor part = box(lanes[lane].input.on(rank), piece.source, piece.extent);
            copy_into(place, collective.reduces() ? before_fold(part, collective.reduction) : part);
          });
    }
  }
  return call;
}

void unpack(const Collective& collective, const GroupCall& call, GroupTraffic& group,
            const std::vector<Shards>& outputs) {
  for (int to = 0; to < std::ssize(call.receive); ++to) {
    if (call.receive[to].is_abstract()) continue;
    const Tensor arrived = collective.reduces() ? after_fold(call.receive[to], collective.reduction, collective.divisor)
                                                : call.receive[to];
    for (int from = 0; from < group.receive_slots(); ++from) {
      group.parcel(from, to).lay_out(
          arrived, from * group.slot, [&](size_t lane, const Piece& piece, const Tensor& place) {
            copy_into(box(outputs[lane].on(group.members[to]), piece.target, piece.extent), place);
          });
    }
  }
}

}  // namespace

std::optional<std::vector<Shards>> run_natively(const Machine& machine, const Collective& collective, Ranks members,
                                                std::span<const Lane> lanes, std::string_view what) {
  World& world = machine.world;
  if (machine.backend.owner_count() < world.size() || collective.groups->size == 1) return std::nullopt;
  if (collective.kind == Kind::Chunk || collective.kind == Kind::PermuteRanks || collective.kind == Kind::Exchange) {
    return std::nullopt;
  }
  const DType stored = lanes.empty() ? DType::Float32 : lanes[0].dtype;
  const DType dtype = collective.reduces() && is_half(stored) ? DType::Float32 : stored;
  const Fold fold = fold_of(collective.reduction);
  if (std::ranges::any_of(lanes, [&](const Lane& lane) { return lane.dtype != stored; }) ||
      !machine.backend.has_collective(collective.kind, fold, dtype)) {
    return std::nullopt;
  }

  std::vector<GroupTraffic> groups;
  for (const int rank : world.overlap(collective.groups->partition, members)->first_rank) {
    groups.emplace_back(collective, lanes, collective.groups->members(rank));
    if (groups.back().longest_buffer() > most_buffer_bytes / size_of(dtype)) return std::nullopt;
  }
  if (!lanes.empty()) std::erase_if(groups, [](const GroupTraffic& group) { return group.slot == 0; });
  std::vector<GroupCall> calls;
  calls.reserve(groups.size());
  for (GroupTraffic& group : groups) calls.push_back(packed(machine, collective, lanes, dtype, group));
  if (!calls.empty()) machine.backend.collective(collective.kind, fold, calls, what);

  std::vector<Shards> outputs;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    Shards& output = outputs.emplace_back(Shards{machine.place(members, members, 0)});
    for (const int rank : output.map->blocks->first_rank) {
      output.blocks.push_back(blank_block(collective.routes[lane], lanes[lane], rank, machine.device_of(rank), 1));
    }
  }
  for (size_t i = 0; i < groups.size(); ++i) unpack(collective, calls[i], groups[i], outputs);
  return outputs;
}

}  // namespace shardsim::internal
