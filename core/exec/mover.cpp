#include "core/exec/mover.hpp"

#include <fmt/format.h>

#include <map>

#include "core/exec/folding.hpp"
#include "core/exec/native.hpp"
#include "core/tensor/device.hpp"

namespace shardsim::internal {
namespace {

/// Collects what must cross owners, so that a collective makes one exchange.
class Courier {
 public:
  explicit Courier(const Machine& machine) : machine_(machine) {}

  /// `source`, which rank `from` holds, as owner `to` will have it after `deliver`.
  Tensor bring(const Tensor& source, int from, int to) {
    const int sender = machine_.owner_of(from);
    if (sender == to) return source;
    Tensor target = Tensor::empty(source.shape(), source.dtype(), machine_.backend.device(to), source.batch());
    const bool concerns_us = !source.is_abstract() || !target.is_abstract();
    if (concerns_us && source.numel() > 0) transfers_.push_back({sender, to, contiguous(source), target});
    return target;
  }

  void copy(const Tensor& target, const Tensor& source, int from, int to) {
    if (machine_.owner_of(from) == to) {
      if (!target.is_abstract()) copy_into(target, source);
      return;
    }
    Tensor staged = bring(source, from, to);
    if (!target.is_abstract()) unpacking_.emplace_back(target, std::move(staged));
  }

  void deliver(std::string_view what) {
    if (!transfers_.empty()) machine_.backend.exchange(transfers_, what);
    for (const auto& [target, staged] : unpacking_) copy_into(target, staged);
    transfers_.clear();
    unpacking_.clear();
  }

 private:
  const Machine& machine_;
  std::vector<Transfer> transfers_;
  std::vector<std::pair<Tensor, Tensor>> unpacking_;
};

/// Which ranks end up with equal outputs, given which have equal inputs.
const Partition* output_slots(World& world, const Collective& collective, const Route& route, const Lane& lane) {
  const Partition* inputs = lane.input.map->slots;
  const Partition* boxes = world.overlap(route.geometry, lane.output_classes);
  if (collective.kind == CollectiveKind::Chunk) return world.overlap(inputs, boxes);
  if (collective.kind != CollectiveKind::Exchange && collective.kind != CollectiveKind::PermuteRanks) {
    return world.overlap(world.alike_groups(inputs, *collective.groups), boxes);
  }
  std::map<std::vector<int>, int> seen;
  return world.partition_by(boxes, [&](int rank) {
    std::vector<int> key{boxes->class_of[rank]};
    for (const Piece& piece : route.pieces(rank, lane.input)) key.push_back(inputs->class_of[piece.from]);
    return seen.try_emplace(std::move(key), seen.size()).first->second;
  });
}

/// Each distinct group's reduction, on each owner that has a member of it.
class GroupResults {
 public:
  GroupResults(const Machine& machine, const Collective& collective, const Lane& lane, const SlotMap& outputs,
               std::string_view what)
      : machine_(machine), alike_(machine.world.alike_groups(lane.input.map->slots, *collective.groups)) {
    Courier courier(machine);
    std::map<std::pair<int, int>, Tensors> operands;
    for (const int rank : outputs.slots->first_rank) {
      const auto [entry, is_new] = operands.try_emplace(key_of(rank));
      if (!is_new) continue;
      for (const int member : collective.groups->members(rank)) {
        entry->second.push_back(courier.bring(lane.input.on(member), member, machine.owner_of(rank)));
      }
    }
    courier.deliver(what);
    for (const auto& [key, pieces] : operands) {
      results_[key] = cast(fold_pieces(pieces, collective.reduction, collective.divisor), lane.dtype);
    }
  }

  const Tensor& on(int rank) const { return results_.at(key_of(rank)); }

 private:
  std::pair<int, int> key_of(int rank) const { return {alike_->class_of[rank], machine_.owner_of(rank)}; }

  const Machine& machine_;
  const Partition* alike_;
  std::map<std::pair<int, int>, Tensor> results_;
};

Shards run_lane(const Machine& machine, const Collective& collective, const Route& route, const Lane& lane,
                Courier& courier, std::string_view what) {
  int64_t elements = 0;
  for (const int rank : lane.output_classes->first_rank) {
    elements = std::max(elements, product(lane.output_shape(rank)));
  }
  Shards output{machine.place(output_slots(machine.world, collective, route, lane), lane.output_classes, elements)};
  std::optional<GroupResults> reduced;
  if (collective.reduces()) reduced.emplace(machine, collective, lane, *output.map, what);

  for (const std::vector<int>& ranks : output.map->ranks_of_block) {
    const Dims& shape = lane.output_shape(ranks[0]);
    const int owner = machine.owner_of(ranks[0]);
    const auto rows = static_cast<int64_t>(ranks.size());
    Tensor block;
    const auto allocate = [&] { block = blank_block(route, lane, ranks[0], machine.backend.device(owner), rows); };
    for (int64_t row = 0; row < rows; ++row) {
      const int rank = ranks[row];
      for (const Piece& piece : route.pieces(rank, lane.input)) {
        const Tensor source = box(reduced ? reduced->on(rank) : lane.input.on(piece.from), piece.source, piece.extent);
        const bool stays = reduced || piece.from == rank;
        if (rows == 1 && stays && piece.extent == shape && source.numel() > 0) {
          block = source;
          break;
        }
        if (!block.defined()) allocate();
        courier.copy(box(block.rows(row), piece.target, piece.extent), source, stays ? rank : piece.from, owner);
      }
    }
    if (!block.defined()) allocate();
    output.blocks.push_back(std::move(block));
  }
  return output;
}

}  // namespace

Tensor blank_block(const Route& route, const Lane& lane, int rank, Device* device, int64_t rows) {
  const Dims& shape = lane.output_shape(rank);
  return route.fill ? contiguous(full(shape, *route.fill, lane.dtype, device, rows))
                    : Tensor::empty(shape, lane.dtype, device, rows);
}

std::vector<Shards> run_collective(const Machine& machine, const Collective& collective, Ranks members,
                                   std::span<const Lane> lanes) {
  const std::string what = machine.backend.owner_count() > 1
                               ? fmt::format("{} over {}", name_of(collective.kind), collective.groups->name)
                               : "";
  if (auto outputs = run_natively(machine, collective, members, lanes, what)) return std::move(*outputs);
  Courier courier(machine);
  std::vector<Shards> outputs;
  outputs.reserve(lanes.size());
  for (size_t i = 0; i < lanes.size(); ++i) {
    outputs.push_back(run_lane(machine, collective, collective.routes[i], lanes[i], courier, what));
  }
  courier.deliver(what);
  return outputs;
}

Shards fetch(const Machine& machine, const Shards& shards) {
  if (machine.backend.owner_count() == 1 && machine.backend.device(0)->is_host()) return shards;
  Courier courier(machine);
  Shards result{shards.map};
  for (size_t block = 0; block < shards.blocks.size(); ++block) {
    const int rank = shards.map->blocks->first_rank[block];
    const bool is_ours = machine.backend.process() == 0 && machine.device_of(rank) != nullptr;
    result.blocks.push_back(is_ours ? shards.blocks[block] : courier.bring(shards.blocks[block], rank, 0));
  }
  courier.deliver("the transfer of a result to be checked");
  if (machine.backend.process() != 0) return {};
  for (Tensor& block : result.blocks) {
    if (!block.device()->is_host()) block = to_device(block, machine.backend.host());
  }
  return result;
}

}  // namespace shardsim::internal
