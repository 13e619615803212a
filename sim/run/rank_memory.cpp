#include "sim/run/rank_memory.hpp"

#include "sim/runtime/footprint.hpp"

namespace shardsim::internal {

std::vector<RankMemory> memory_by_rank(const Code& code, const Locals& kept, const Locals& parameters,
                                       const Links& links) {
  World& world = code.world;
  const Partition* cohorts = cohorts_of(code);
  const Partition* classes = cohorts;
  for (const Instruction& instruction : code.instructions) {
    for (const Local& value : instruction.outputs) {
      classes = world.overlap(classes, world.overlay(value->shapes->classes, world.everyone()));
    }
  }
  std::vector<std::vector<int>> members(classes->count());
  for (int rank = 0; rank < world.size(); ++rank) members[classes->class_of[rank]].push_back(rank);

  std::vector<RankMemory> memory;
  for (const std::vector<int>& ranks : members) {
    const int rank = ranks[0];
    const auto bytes_of = [&](const Register& value) {
      return value.ranks->has(rank) ? static_cast<double>(product(value.shape_on(rank)) * size_of(value.dtype)) : 0;
    };
    const auto is_run = [&](const Instruction& one) { return one.ranks->has(rank) && one.as<Observe>() == nullptr; };
    RankMemory& own = memory.emplace_back(
        RankMemory{ranks, peak_bytes(code, kept, is_run, bytes_of), 0, traffic_on(code, rank, links)});
    for (const Local& parameter : parameters) own.parameter_bytes += bytes_of(*parameter);
  }
  std::ranges::stable_sort(memory, std::greater(), &RankMemory::peak_bytes);
  return memory;
}

}  // namespace shardsim::internal
