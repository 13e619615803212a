#include "core/exec/world.hpp"

#include <algorithm>
#include <map>

namespace shardsim::internal {

std::vector<int> Partition::ranks() const {
  std::vector<int> result;
  for (int rank = 0; rank < static_cast<int>(class_of.size()); ++rank) {
    if (has(rank)) result.push_back(rank);
  }
  return result;
}

std::string Groups::name() const { return mesh.joined_names(dims); }

MeshDims splitting_dims(const Layout& layout) {
  MeshDims dims;
  for (const Layout::Split& split : layout.splits()) dims.push_back(split.mesh_dim);
  return dims;
}

World::World(int size)
    : size_(size), everyone_(where([](int) { return true; })), nobody_(where([](int) { return false; })) {}

const Partition* World::intern(const std::vector<int64_t>& keys) {
  Partition made;
  made.class_of.assign(size_, -1);
  // Keys are nearly always small enough for a table, which is several times faster than a hash map.
  const int64_t largest = *std::ranges::max_element(keys);
  const bool dense = largest < 4 * int64_t{size_};
  std::vector<int> table(dense ? largest + 1 : 0, -1);
  std::unordered_map<int64_t, int> sparse;
  uint64_t hash = 0;
  for (int rank = 0; rank < size_; ++rank) {
    if (keys[rank] >= 0) {
      int& found = dense ? table[keys[rank]] : sparse.try_emplace(keys[rank], -1).first->second;
      if (found < 0) {
        found = made.count();
        made.first_rank.push_back(rank);
        made.population.push_back(0);
      }
      made.class_of[rank] = found;
      ++made.population[found];
    }
    hash = hash * 0x9E3779B97F4A7C15ULL + static_cast<uint64_t>(made.class_of[rank] + 2);
  }
  for (auto [known, end] = partitions_.equal_range(hash); known != end; ++known) {
    if (known->second.class_of == made.class_of) return &known->second;
  }
  return &partitions_.emplace(hash, std::move(made))->second;
}

template <class Make>
const Partition* World::remember(Memo& memo, const void* a, const void* b, const Make& make) {
  if (const auto found = memo.find({a, b}); found != memo.end()) return found->second;
  return memo.emplace(std::pair{a, b}, make()).first->second;
}

const Partition* World::each_alone() {
  if (each_alone_ == nullptr) each_alone_ = partition_by([](int rank) { return rank; });
  return each_alone_;
}

const Partition* World::overlap(const Partition* a, const Partition* b) {
  if (a == b || b == everyone_) return a;
  if (a == everyone_) return b;
  return remember(overlaps_, a, b, [&] {
    return partition_by([&](int rank) {
      return a->has(rank) && b->has(rank) ? int64_t{a->class_of[rank]} * b->count() + b->class_of[rank] : -1;
    });
  });
}

const Partition* World::overlay(const Partition* a, const Partition* b) {
  if (a == b || b == nobody_ || a == everyone_) return a;
  if (a == nobody_) return b;
  return remember(overlays_, a, b, [&] {
    return partition_by([&](int rank) {
      if (a->has(rank)) return a->class_of[rank];
      return b->has(rank) ? a->count() + b->class_of[rank] : -1;
    });
  });
}

Ranks World::support(const Partition* partition) {
  if (partition->count() <= 1) return partition;
  return remember(supports_, partition, nullptr, [&] { return where([&](int rank) { return partition->has(rank); }); });
}

Ranks World::minus(Ranks a, Ranks b) {
  if (b == nobody_) return a;
  if (a == b || b == everyone_) return nobody_;
  return remember(differences_, a, b, [&] { return where([&](int rank) { return a->has(rank) && !b->has(rank); }); });
}

const Groups* World::groups(const Mesh& mesh, const MeshDims& dims) {
  for (const Groups& known : groups_) {
    if (known.dims == dims && known.mesh == mesh && known.mesh.names() == mesh.names()) return &known;
  }
  const Partition* partition = partition_by([&](int rank) { return mesh.member(rank, dims, 0); });
  const Partition* places = partition_by([&](int rank) { return mesh.index_in_group(rank, dims); });
  return &groups_.emplace_back(Groups{mesh, dims, partition, places, mesh.group_size(dims)});
}

const Partition* World::by_coordinates(const Mesh& mesh, const MeshDims& dims) {
  const Partition* result = everyone_;
  for (const int dim : dims) result = overlap(result, groups(mesh, {dim})->places);
  return result;
}

Ranks World::whole_groups(Ranks ranks, const Groups& groups) {
  if (ranks == everyone_ || ranks == nobody_) return ranks;
  return remember(whole_groups_, ranks, groups.partition, [&] {
    std::vector<int> present(groups.partition->count());
    for (const int rank : ranks->ranks()) ++present[groups.partition->class_of[rank]];
    return where([&](int rank) { return present[groups.partition->class_of[rank]] == groups.size; });
  });
}

Ranks World::touched_groups(Ranks ranks, const Groups& groups) {
  return minus(everyone_, whole_groups(minus(everyone_, ranks), groups));
}

const Partition* World::alike_groups(const Partition* classes, const Groups& groups) {
  return remember(alike_groups_, classes, &groups, [&] {
    std::map<std::vector<int>, int> seen;
    std::vector<int> key_of_group;
    for (const int first : groups.partition->first_rank) {
      std::vector<int> members = groups.members(first);
      for (int& member : members) member = classes->class_of[member];
      const bool complete = std::ranges::count(members, -1) == 0;
      key_of_group.push_back(complete ? seen.try_emplace(std::move(members), seen.size()).first->second : -1);
    }
    return partition_by([&](int rank) { return key_of_group[groups.partition->class_of[rank]]; });
  });
}

std::shared_ptr<const Shapes> World::uniform(const Dims& shape) const {
  return std::make_shared<const Shapes>(Shapes{everyone_, {shape}});
}

std::shared_ptr<const Shapes> World::shapes(const Partition* classes, std::vector<Dims> shapes) {
  const auto less = [](const Dims& a, const Dims& b) { return std::ranges::lexicographical_compare(a, b); };
  std::map<Dims, int, decltype(less)> seen;
  std::vector<int> labels;
  std::vector<Dims> distinct;
  for (const Dims& shape : shapes) {
    const auto [entry, is_new] = seen.try_emplace(shape, seen.size());
    if (is_new) distinct.push_back(shape);
    labels.push_back(entry->second);
  }
  const size_t given = shapes.size();
  shapes = std::move(distinct);
  if (shapes.size() == 1) {
    classes = support(classes);
  } else if (shapes.size() < given) {
    classes = partition_by([&](int rank) { return classes->has(rank) ? labels[classes->class_of[rank]] : -1; });
  }
  return std::make_shared<const Shapes>(Shapes{classes, std::move(shapes)});
}

std::shared_ptr<const Shapes> World::shapes(const Mesh& mesh, const Layout& layout) {
  if (layout.is_even()) return uniform(layout.largest_shape());
  uint64_t hash = mesh.hash();
  for (const int64_t size : layout.shape()) hash = mix(hash, size);
  for (const Layout::Split& split : layout.splits()) hash += mix(split.mesh_dim, split.tensor_dim);
  for (auto [known, end] = uneven_shapes_.equal_range(hash); known != end; ++known) {
    if (known->second.layout == layout && known->second.mesh == mesh) return known->second.shapes;
  }
  const Partition* classes = by_coordinates(mesh, splitting_dims(layout));
  std::vector<Dims> local;
  local.reserve(classes->count());
  for (const int rank : classes->first_rank) local.push_back(layout.local_shape(mesh.coordinates(rank)));
  return uneven_shapes_.emplace(hash, UnevenShapes{mesh, layout, shapes(classes, std::move(local))})->second.shapes;
}

}  // namespace shardsim::internal
