#include "sim/report/pictures/block_map.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

constexpr int64_t most_rows = 16;
constexpr int64_t most_columns = 8;
constexpr int64_t kept_at_the_end = 2;

/// By tensor dimension: 0, the indices at which some rank's part begins or ends, and the size. Those that no table has
/// room for may be missing.
using Cuts = std::vector<std::vector<int64_t>>;

/// A row or a column: one stretch between cuts along each of some dimensions. Empty for those that are left out.
using Band = std::optional<std::vector<std::pair<int, Interval>>>;

/// For each of some elements, the ranks that hold it, ascending.
using FindHolders = std::function<std::vector<std::vector<int>>(const std::vector<Dims>& elements)>;

std::vector<int64_t> outer_cuts(const Layout& layout, int dim) {
  Dims unused = layout.mesh_shape();
  std::vector<int64_t> front{0};
  std::vector<int64_t> back{layout.shape()[dim]};
  while (front.back() < back.back() && std::ssize(front) <= most_rows + 1) {
    front.push_back(layout.locate(dim, front.back(), unused).end);
  }
  while (back.back() > front.back() && std::ssize(back) <= kept_at_the_end) {
    back.push_back(layout.locate(dim, back.back() - 1, unused).begin);
  }
  front.insert(front.end(), back.rbegin() + (back.back() == front.back() ? 1 : 0), back.rend());
  return front;
}

std::vector<std::vector<int>> holders_in(const Mesh& mesh, const Layout& layout, const std::vector<Dims>& elements) {
  const auto shard_at = [&](const auto& coordinate) {
    int64_t shard = 0;
    for (const Layout::Split& split : layout.splits()) {
      shard = shard * mesh.shape()[split.mesh_dim] + coordinate(split.mesh_dim);
    }
    return shard;
  };
  std::multimap<int64_t, size_t> by_shard;
  for (const Dims& element : elements) {
    Dims coordinates = mesh.shape();
    for (int dim = 0; dim < element.size(); ++dim) layout.locate(dim, element[dim], coordinates);
    by_shard.emplace(shard_at([&](int dim) { return coordinates[dim]; }), by_shard.size());
  }
  std::vector<std::vector<int>> holders(elements.size());
  for (int rank = 0; rank < mesh.world_size(); ++rank) {
    if (!mesh.has(rank)) continue;
    const auto [first, last] = by_shard.equal_range(shard_at([&](int dim) { return mesh.coordinate(rank, dim); }));
    for (auto entry = first; entry != last; ++entry) holders[entry->second].push_back(rank);
  }
  return holders;
}

bool contains(const Box& box, const Dims& element) {
  for (int dim = 0; dim < element.size(); ++dim) {
    if (element[dim] < box.origin[dim] || element[dim] >= box.origin[dim] + box.extent[dim]) return false;
  }
  return true;
}

/// Those that are cut, and the first of the others to make up two.
std::vector<int> drawn_dims(const Cuts& cuts) {
  const auto is_cut = [](const std::vector<int64_t>& along) { return along.size() > 2; };
  int64_t spare = 2 - std::ranges::count_if(cuts, is_cut);
  std::vector<int> dims;
  for (int dim = 0; dim < std::ssize(cuts); ++dim) {
    if (is_cut(cuts[dim]) || spare-- > 0) dims.push_back(dim);
  }
  return dims;
}

std::vector<Band> bands_along(const std::vector<int>& dims, const Cuts& cuts, int64_t most) {
  Dims counts;
  for (const int dim : dims) counts.push_back(std::ssize(cuts[dim]) - 1);
  const int64_t count = product(counts);
  std::vector<Band> bands;
  for (int64_t index = 0; index < count; ++index) {
    Band& band = bands.emplace_back();
    if (count > most && index == most - kept_at_the_end - 1) {
      index = count - kept_at_the_end - 1;
      continue;
    }
    band.emplace();
    const Dims place = unravel(index, counts);
    for (int i = 0; i < place.size(); ++i) {
      band->emplace_back(dims[i], Interval{cuts[dims[i]][place[i]], cuts[dims[i]][place[i] + 1]});
    }
  }
  return bands;
}

std::string heading_of(const Band& band) {
  if (!band) return "...";
  std::vector<std::string> stretches;
  for (const auto& [dim, stretch] : *band) stretches.push_back(fmt::format("{}:{}", stretch.begin, stretch.end));
  return fmt::format("{}", fmt::join(stretches, ", "));
}

/// `ranks` ascend, and there is at least one.
std::string label_of(const std::vector<int>& ranks) {
  constexpr size_t most_listed = 4;
  const size_t count = ranks.size();
  if (count > 2 && ranks.back() - ranks.front() + 1 == std::ssize(ranks)) {
    return fmt::format("{}-{}", ranks.front(), ranks.back());
  }
  if (count <= most_listed) return fmt::format("{}", fmt::join(ranks, ","));
  const auto breaks_stride = [&](int a, int b) { return b - a != ranks[1] - ranks[0]; };
  if (std::ranges::adjacent_find(ranks, breaks_stride) != ranks.end()) {
    return fmt::format("{},{} +{}", ranks[0], ranks[1], count - 2);
  }
  return fmt::format("{},{},..,{}", ranks[0], ranks[1], ranks.back());
}

BlockMap::Block block_of(const std::vector<int>& holders) {
  if (holders.empty()) return {"none", "no rank"};
  return {label_of(holders), describe_ranks(holders), holders[0]};
}

std::string describe_axes(const std::vector<int>& row_dims, const std::vector<int>& column_dims) {
  std::string columns = fmt::format("columns are dim {}", column_dims[0]);
  if (row_dims.empty()) return columns;
  return fmt::format("rows are dim{} {}; {}", row_dims.size() > 1 ? "s" : "", fmt::join(row_dims, ", "), columns);
}

BlockMap tabulate(const Cuts& cuts, const FindHolders& find_holders, const std::vector<int>& empty_handed) {
  const std::vector<int> dims = drawn_dims(cuts);
  const auto last = dims.empty() ? dims.end() : dims.end() - 1;
  const std::vector<int> row_dims(dims.begin(), last);
  const std::vector<int> column_dims(last, dims.end());
  const std::vector<Band> rows = bands_along(row_dims, cuts, most_rows);
  const std::vector<Band> columns = bands_along(column_dims, cuts, most_columns);

  std::vector<Dims> corners;
  for (const Band& row : rows) {
    for (const Band& column : columns) {
      if (!row || !column) continue;
      Dims& corner = corners.emplace_back(Dims::filled(static_cast<int>(cuts.size()), 0));
      for (const auto& [dim, stretch] : *row) corner[dim] = stretch.begin;
      for (const auto& [dim, stretch] : *column) corner[dim] = stretch.begin;
    }
  }
  const std::vector<std::vector<int>> holders = find_holders(corners);

  BlockMap map;
  std::ranges::transform(rows, std::back_inserter(map.rows), heading_of);
  std::ranges::transform(columns, std::back_inserter(map.columns), heading_of);
  auto next = holders.begin();
  for (const Band& row : rows) {
    for (const Band& column : columns) map.blocks.push_back(row && column ? block_of(*next++) : BlockMap::Block{});
  }
  if (!dims.empty()) map.notes.push_back(describe_axes(row_dims, column_dims));
  if (!empty_handed.empty()) map.notes.push_back("nothing is on " + describe_ranks(empty_handed));
  return map;
}

BlockMap of_no_elements() { return {.notes = {"it has no elements"}}; }

}  // namespace

BlockMap map_blocks(const Dims& shape, const std::vector<std::vector<Box>>& by_rank) {
  if (product(shape) == 0) return of_no_elements();
  Cuts cuts;
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::set<int64_t> along{0, shape[dim]};
    for (const std::vector<Box>& boxes : by_rank) {
      for (const Box& box : boxes) along.insert({box.origin[dim], box.origin[dim] + box.extent[dim]});
    }
    cuts.emplace_back(along.begin(), along.end());
  }
  const auto ranks_where = [&](const auto& holds) {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      if (holds(by_rank[rank])) ranks.push_back(rank);
    }
    return ranks;
  };
  const auto find_holders = [&](const std::vector<Dims>& elements) {
    std::vector<std::vector<int>> holders;
    holders.reserve(elements.size());
    for (const Dims& element : elements) {
      const auto has_it = [&](const Box& box) { return contains(box, element); };
      holders.push_back(ranks_where([&](const auto& boxes) { return std::ranges::any_of(boxes, has_it); }));
    }
    return holders;
  };
  return tabulate(cuts, find_holders, ranks_where([](const auto& boxes) { return boxes.empty(); }));
}

BlockMap map_blocks(const Mesh& mesh, const Layout& layout) {
  BlockMap map = of_no_elements();
  if (product(layout.shape()) > 0) {
    Cuts cuts;
    for (int dim = 0; dim < layout.shape().size(); ++dim) cuts.push_back(outer_cuts(layout, dim));
    std::vector<int> empty_handed;
    for (int rank = 0, end = layout.has_empty_shard() || !mesh.covers_world() ? mesh.world_size() : 0; rank < end;
         ++rank) {
      if (!mesh.has(rank) || product(layout.local_shape(mesh.coordinates(rank))) == 0) empty_handed.push_back(rank);
    }
    map = tabulate(
        cuts, [&](const std::vector<Dims>& elements) { return holders_in(mesh, layout, elements); }, empty_handed);
  }
  map.title = to_string(layout);
  for (const int dim : layout.pending()) map.notes.push_back(describe_pending(mesh, layout, dim));
  return map;
}

std::string describe_pending(const Mesh& mesh, const Layout& layout, int mesh_dim) {
  return fmt::format("pending: {} over mesh dim {}", name_of(layout.placement(mesh_dim).reduction),
                     mesh.names()[mesh_dim]);
}

std::shared_ptr<const BlockMap> BlockMaps::of(const Mesh& mesh, const Layout& layout) {
  for (const Entry& entry : entries_) {
    if (entry.layout == layout && entry.mesh == mesh && entry.mesh.names() == mesh.names()) return entry.map;
  }
  return entries_.emplace_back(Entry{mesh, layout, std::make_shared<const BlockMap>(map_blocks(mesh, layout))}).map;
}

std::string describe_mesh(const Mesh& mesh) {
  const std::string names = mesh.names()[0] == "0" ? "a mesh of" : fmt::format("{} =", fmt::join(mesh.names(), " x "));
  std::string text = fmt::format("{} {}", names, fmt::join(mesh.shape(), " x "));
  if (mesh.covers_world()) return text;
  std::vector<int> ranks;
  for (int rank = 0; rank < mesh.world_size(); ++rank) {
    if (mesh.has(rank)) ranks.push_back(rank);
  }
  return fmt::format("{} ({})", text, describe_ranks(ranks));
}

std::string describe_tensor(const Spec& spec) {
  return fmt::format("{} {} on {}", name_of(spec.dtype()), to_string(spec.shape()), describe_mesh(spec.mesh()));
}

std::string describe_move(const Spec& from, const Spec& to) {
  if (from.mesh() == to.mesh()) return describe_tensor(from);
  return fmt::format("{}, to {}", describe_tensor(from), describe_mesh(to.mesh()));
}

}  // namespace shardsim::internal
