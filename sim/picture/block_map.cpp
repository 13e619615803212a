#include "sim/picture/block_map.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>
#include <set>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

constexpr int64_t most_rows = 16;
constexpr int64_t most_columns = 8;
constexpr int64_t kept_at_the_end = 2;

/// By tensor dimension: 0, every index at which some rank's part begins or ends, and the size.
using Cuts = std::vector<std::vector<int64_t>>;

/// A row or a column: one stretch between cuts along each of some dimensions. Empty for those that are left out.
using Band = std::optional<std::vector<std::pair<int, Interval>>>;

bool is_empty(const Region& region) { return std::ranges::any_of(region, &Intervals::empty); }

Cuts find_cuts(const Dims& shape, int ranks, const Holdings& holdings) {
  std::vector<std::set<int64_t>> found;
  for (const int64_t size : shape) found.push_back({0, size});
  for (int rank = 0; rank < ranks; ++rank) {
    for (const Region& region : holdings(rank)) {
      for (size_t dim = 0; dim < region.size(); ++dim) {
        for (const Interval& interval : region[dim]) found[dim].insert({interval.begin, interval.end});
      }
    }
  }
  Cuts cuts;
  for (const std::set<int64_t>& along : found) cuts.emplace_back(along.begin(), along.end());
  return cuts;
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

std::vector<size_t> bands_within(const Region& region, const std::vector<Band>& bands) {
  const auto is_held = [&](const std::pair<int, Interval>& stretch) {
    const Intervals& held = region[stretch.first];
    const auto next = std::ranges::upper_bound(held, stretch.second.begin, {}, &Interval::end);
    return next != held.end() && next->begin <= stretch.second.begin;
  };
  std::vector<size_t> within;
  for (size_t i = 0; i < bands.size(); ++i) {
    if (bands[i] && std::ranges::all_of(*bands[i], is_held)) within.push_back(i);
  }
  return within;
}

std::string heading_of(const Band& band) {
  if (!band) return "...";
  std::vector<std::string> stretches;
  for (const auto& [dim, stretch] : *band) stretches.push_back(fmt::format("{}:{}", stretch.begin, stretch.end));
  return fmt::format("{}", fmt::join(stretches, ", "));
}

/// `ranks` ascend.
std::string label_of(const std::vector<int>& ranks) {
  constexpr size_t most_listed = 4;
  const size_t count = ranks.size();
  if (count == 0) return "none";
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

std::string describe_axes(const std::vector<int>& row_dims, const std::vector<int>& column_dims) {
  const std::string columns = fmt::format("columns are dim {}", column_dims[0]);
  if (row_dims.empty()) return columns;
  return fmt::format("rows are dim{} {}; {}", row_dims.size() > 1 ? "s" : "", fmt::join(row_dims, ", "), columns);
}

}  // namespace

BlockMap map_blocks(const Dims& shape, int ranks, const Holdings& holdings) {
  if (product(shape) == 0) return {.notes = {"it has no elements"}};
  const Cuts cuts = find_cuts(shape, ranks, holdings);
  const std::vector<int> dims = drawn_dims(cuts);
  const auto last = dims.empty() ? dims.end() : dims.end() - 1;
  const std::vector<int> row_dims(dims.begin(), last);
  const std::vector<int> column_dims(last, dims.end());
  const std::vector<Band> rows = bands_along(row_dims, cuts, most_rows);
  const std::vector<Band> columns = bands_along(column_dims, cuts, most_columns);

  std::vector<std::vector<int>> holders(rows.size() * columns.size());
  std::vector<int> empty_handed;
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<Region> regions = holdings(rank);
    std::erase_if(regions, is_empty);
    if (regions.empty()) empty_handed.push_back(rank);
    for (const Region& region : regions) {
      const std::vector<size_t> held_columns = bands_within(region, columns);
      for (const size_t row : bands_within(region, rows)) {
        for (const size_t column : held_columns) {
          std::vector<int>& known = holders[row * columns.size() + column];
          if (known.empty() || known.back() != rank) known.push_back(rank);
        }
      }
    }
  }

  BlockMap map;
  std::ranges::transform(rows, std::back_inserter(map.rows), heading_of);
  std::ranges::transform(columns, std::back_inserter(map.columns), heading_of);
  map.blocks.resize(holders.size());
  for (size_t i = 0; i < holders.size(); ++i) {
    if (!rows[i / columns.size()] || !columns[i % columns.size()]) continue;
    const bool is_lost = holders[i].empty();
    map.blocks[i] = {label_of(holders[i]), is_lost ? "no rank" : describe_ranks(holders[i]),
                     is_lost ? -1 : holders[i][0]};
  }
  if (!dims.empty()) map.notes.push_back(describe_axes(row_dims, column_dims));
  if (!empty_handed.empty()) map.notes.push_back("nothing is on " + describe_ranks(empty_handed));
  return map;
}

BlockMap map_blocks(const Mesh& mesh, const Layout& layout) {
  BlockMap map = map_blocks(layout.shape(), mesh.world_size(),
                            [&](int rank) { return std::vector<Region>{layout.region(mesh.coordinates(rank))}; });
  map.title = to_string(layout);
  for (const int dim : layout.pending()) {
    map.notes.push_back(
        fmt::format("pending: {} over mesh dim {}", name_of(layout.placement(dim).reduction), mesh.names()[dim]));
  }
  return map;
}

std::shared_ptr<const BlockMap> BlockMaps::of(const Mesh& mesh, const Layout& layout) {
  for (const Entry& entry : entries_) {
    if (entry.layout == layout && entry.mesh == mesh && entry.mesh.names() == mesh.names()) return entry.map;
  }
  return entries_.emplace_back(Entry{mesh, layout, std::make_shared<const BlockMap>(map_blocks(mesh, layout))}).map;
}

std::string describe_tensor(const Spec& spec) {
  const Mesh& mesh = spec.mesh();
  const std::string names = mesh.names()[0] == "0" ? "a mesh of" : fmt::format("{} =", fmt::join(mesh.names(), " x "));
  return fmt::format("{} {} on {} {}", name_of(spec.dtype()), to_string(spec.shape()), names,
                     fmt::join(mesh.shape(), " x "));
}

}  // namespace shardsim::internal
