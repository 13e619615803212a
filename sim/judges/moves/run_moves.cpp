#include "sim/judges/moves/run_moves.hpp"

#include <fmt/format.h>
#include <tbb/blocked_range.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "core/tensor/host_device.hpp"
#include "sim/judges/moves/move_runner.hpp"

namespace shardsim::internal {
namespace {

/// Whether every thread can run a move of this entry at once, even if each rank holds several wide copies of the whole.
bool can_run_side_by_side(const MoveEntry& entry, const Backend& backend, const RunSettings& settings) {
  if (backend.name() != "sim" || entry.options.plan) return false;
  constexpr double bytes_an_element = 8.0 * 8;
  const Spec& spec = entry.sources[0];
  const double bytes = bytes_an_element * static_cast<double>(product(spec.shape())) * spec.mesh().world_size();
  return settings.shapes_only || bytes * tbb::this_task_arena::max_concurrency() <= settings.max_memory;
}

void keep_pictures(const MoveEntry& entry, const std::vector<std::vector<Failure>>& failures,
                   std::span<MoveResult> moves) {
  // Of those that pass, and again of those that fail.
  constexpr int most_drawn = 2000;
  std::array<int, 2> drawn{};
  for (size_t i = 0; i < moves.size(); ++i) {
    if (drawn[failures[i].empty() ? 0 : 1]++ >= most_drawn) continue;
    const auto [from, to] = entry.pair(i);
    moves[i].picture = std::make_shared<const MovePicture>(
        MovePicture{from, to, entry.options.plan, failures[i].empty() ? "" : failures[i][0].message});
  }
}

void run_entry(const MoveEntry& entry, Backend& backend, const RunSettings& settings, MovesOutcome& outcome) {
  const size_t count = entry.sources.size() * entry.targets.size();
  const size_t first = outcome.moves.size();
  outcome.moves.resize(first + count);
  std::vector<std::vector<Failure>> failures(count);
  const auto run_range = [&](size_t begin, size_t end, Backend& on) {
    MoveRunner runner(entry.sources[0].mesh().world_size(), on, settings);
    for (size_t i = begin; i < end; ++i) {
      const auto [from, to] = entry.pair(i);
      std::tie(outcome.moves[first + i], failures[i]) = runner.run(from, to, entry.options);
      for (Failure& failure : failures[i]) {
        failure.at = entry.origin.path();
        failure.source = entry.origin.source();
        failure.message = fmt::format("{} from {} to {}: {}", to_string(from.shape()), to_string(from.placements()),
                                      to_string(to.placements()), failure.message);
      }
    }
  };
  if (count > 1 && can_run_side_by_side(entry, backend, settings)) {
    constexpr size_t moves_a_task = 8;
    tbb::parallel_for(tbb::blocked_range<size_t>(0, count, moves_a_task), [&](const tbb::blocked_range<size_t>& range) {
      HostBackend serial(serial_host());
      run_range(range.begin(), range.end(), serial);
    });
  } else {
    run_range(0, count, backend);
  }
  if (settings.pictures) keep_pictures(entry, failures, std::span(outcome.moves).subspan(first));
  for (std::vector<Failure>& found : failures) std::ranges::move(found, std::back_inserter(outcome.failures));
}

}  // namespace

MovesOutcome run_moves(const std::vector<MoveEntry>& entries, Backend& backend, const RunSettings& settings) {
  MovesOutcome outcome;
  for (const MoveEntry& entry : entries) entry.origin.blame([&] { run_entry(entry, backend, settings, outcome); });
  return outcome;
}

}  // namespace shardsim::internal
