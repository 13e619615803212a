#include "sim/judges/moves/run_moves.hpp"

#include <fmt/format.h>

#include "core/tensor/host_device.hpp"
#include "sim/judges/moves/move_runner.hpp"
#include "sim/runtime/threads.hpp"

namespace shardsim::internal {
namespace {

/// Whether every thread can run a move of this entry at once, even if each rank holds several wide copies of the whole.
bool can_run_side_by_side(const MoveEntry& entry, const Backend& backend, const RunSettings& settings) {
  if (backend.name() != "sim" || entry.options.plan) return false;
  constexpr double bytes_an_element = 8.0 * 8;
  const Spec& spec = entry.sources[0];
  const double bytes = bytes_an_element * static_cast<double>(product(spec.shape())) * spec.mesh().world_size();
  return settings.shapes_only || bytes * thread_count() <= settings.max_memory;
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
    constexpr int64_t least_moves_a_task = 8;
    constexpr int64_t most_tasks_a_thread = 16;
    const int64_t tasks = std::clamp<int64_t>(count / least_moves_a_task, 1, most_tasks_a_thread * thread_count());
    parallel_for(tasks, [&](int64_t task) {
      HostBackend serial(serial_host());
      run_range(count * task / tasks, count * (task + 1) / tasks, serial);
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
