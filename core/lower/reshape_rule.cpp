#include "core/lower/reshape_rule.hpp"

#include "core/plan/overlap.hpp"

namespace shardsim::internal {
namespace {

/// Past this many stretches of elements, checking an uneven reshape costs more than it could save.
constexpr int64_t most_stretches = 1 << 20;

/// Consecutive dimensions. A reshape maps each run of the input to one of the output with as many elements.
struct Run {
  int begin;
  int end;

  bool has(int dim) const { return dim >= begin && dim < end; }
};

std::vector<std::pair<Run, Run>> matching_runs(const Dims& from, const Dims& to) {
  std::vector<std::pair<Run, Run>> runs;
  Run a{0, 0};
  Run b{0, 0};
  while (a.end < from.size() || b.end < to.size()) {
    a.begin = a.end;
    b.begin = b.end;
    const bool a_is_unit = a.end < from.size() && from[a.end] == 1;
    const bool b_is_unit = b.end < to.size() && to[b.end] == 1;
    if (a_is_unit || b_is_unit) {
      a.end += a_is_unit ? 1 : 0;
      b.end += b_is_unit ? 1 : 0;
    } else {
      int64_t left = from[a.end++];
      int64_t right = to[b.end++];
      while (left != right) left < right ? left *= from[a.end++] : right *= to[b.end++];
    }
    runs.emplace_back(a, b);
  }
  return runs;
}

/// The shard of `run` in `output` that cuts each of the same blocks as `split` does in `input`.
std::optional<Placement> matching_shard(const Layout& input, Run from, const Layout& output, Run to,
                                        const Layout::Split& split) {
  const Dims before = input.largest_shape();
  const Dims after = output.largest_shape();
  int64_t blocks = split.factor;
  for (int dim = from.begin; dim < split.tensor_dim; ++dim) {
    if (__builtin_mul_overflow(blocks, before[dim], &blocks)) return std::nullopt;
  }
  for (int dim = to.begin; dim < to.end; ++dim) {
    if (blocks < after[dim] || dim + 1 == to.end) return Placement::shard(dim, blocks);
    if (blocks % after[dim] != 0) break;
    blocks /= after[dim];
  }
  return std::nullopt;
}

/// The row-major positions within `run` that a rank holds; nothing if they are too scattered to list.
std::optional<Intervals> flat_positions(const Layout& layout, Run run, const Dims& coordinates, int64_t& budget) {
  Intervals positions{{0, 1}};
  for (int dim = run.begin; dim < run.end; ++dim) {
    const int64_t size = layout.shape()[dim];
    const Intervals held = layout.held(dim, coordinates);
    Intervals finer;
    const auto add = [&](Interval next) {
      if (!finer.empty() && finer.back().end == next.begin) {
        finer.back().end = next.end;
      } else {
        finer.push_back(next);
      }
    };
    for (const Interval& outer : positions) {
      if (held == Intervals{{0, size}}) {
        add({outer.begin * size, outer.end * size});
        continue;
      }
      budget -= outer.size() * static_cast<int64_t>(std::max<size_t>(held.size(), 1));
      if (budget < 0) return std::nullopt;
      for (int64_t row = outer.begin; row < outer.end; ++row) {
        for (const Interval& inner : held) add({row * size + inner.begin, row * size + inner.end});
      }
    }
    positions = std::move(finer);
  }
  return positions;
}

bool hold_the_same(const Layout& input, Run from, const Layout& output, Run to) {
  if (from.end - from.begin == 1 && to.end - to.begin == 1) return true;
  MeshDims dims;
  for (const Layout::Split& split : input.splits()) {
    if (from.has(split.tensor_dim)) dims.push_back(split.mesh_dim);
  }
  int64_t budget = most_stretches;
  Dims coordinates = Dims::filled(input.mesh_shape().size(), 0);
  for (int64_t index = 0; index < count_along(input.mesh_shape(), dims); ++index) {
    set_along(input.mesh_shape(), dims, index, coordinates);
    const std::optional<Intervals> before = flat_positions(input, from, coordinates, budget);
    if (!before || before != flat_positions(output, to, coordinates, budget)) return false;
  }
  return true;
}

}  // namespace

std::optional<Placements> reshaped_placements(const Layout& input, const Dims& shape) {
  const Dims& mesh_shape = input.mesh_shape();
  Placements placements(mesh_shape.size());
  for (const int dim : input.pending()) placements[dim] = input.placement(dim);
  if (input.splits().empty()) return placements;
  if (product(shape) == 0) return std::nullopt;

  const std::vector<std::pair<Run, Run>> runs = matching_runs(input.shape(), shape);
  Layout so_far(mesh_shape, input.shape(), placements);
  Layout output(mesh_shape, shape, placements);
  for (const Layout::Split& split : input.splits()) {
    const auto& [from, to] =
        *std::ranges::find_if(runs, [&](const auto& run) { return run.first.has(split.tensor_dim); });
    const std::optional<Placement> shard = matching_shard(so_far, from, output, to, split);
    if (!shard) return std::nullopt;
    so_far = so_far.with(split.mesh_dim, input.placement(split.mesh_dim));
    output = output.with(split.mesh_dim, *shard);
  }
  // An even split picks one digit of the flat index, and matching_shard has picked the same one.
  const bool holds = (input.is_even() && output.is_even()) || std::ranges::all_of(runs, [&](const auto& run) {
                       return hold_the_same(input, run.first, output, run.second);
                     });
  return holds ? std::optional(output.placements()) : std::nullopt;
}

}  // namespace shardsim::internal
