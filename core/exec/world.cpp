#include "core/exec/world.hpp"

#include <algorithm>
#include <map>

namespace shardsim::internal {

namespace {

bool are_apart(const Partition* a, const Partition* b) { return a->high() <= b->low() || b->high() <= a->low(); }

}  // namespace

std::vector<int> Partition::ranks() const {
  std::vector<int> result;
  for (int rank = low(); rank < high(); ++rank) {
    if (has(rank)) result.push_back(rank);
  }
  return result;
}

MeshDims splitting_dims(const Layout& layout) {
  MeshDims dims;
  for (const Layout::Split& split : layout.splits()) dims.push_back(split.mesh_dim);
  return dims;
}

World::World(int size) : size_(size), everyone_(partition_by([](int) { return 0; })), nobody_(intern(0, {})) {}

const Partition* World::intern(int low, std::span<const int64_t> keys) {
  while (!keys.empty() && keys.back() < 0) keys = keys.first(keys.size() - 1);
  for (; !keys.empty() && keys.front() < 0; ++low) keys = keys.subspan(1);
  if (keys.empty()) low = 0;
  Partition made{ByRank(low, low + static_cast<int>(keys.size()))};
  // Keys are nearly always small enough for a table, which is several times faster than a hash map.
  const int64_t largest = keys.empty() ? 0 : *std::ranges::max_element(keys);
  const bool dense = largest < 4 * std::ssize(keys) + 64;
  std::vector<int> table(dense ? largest + 1 : 0, -1);
  std::unordered_map<int64_t, int> sparse;
  uint64_t hash = mix(0, low);
  for (int rank = low; rank < made.high(); ++rank) {
    if (const int64_t key = keys[rank - low]; key >= 0) {
      int& found = dense ? table[key] : sparse.try_emplace(key, -1).first->second;
      if (found < 0) {
        found = made.count();
        made.first_rank.push_back(rank);
        made.population.push_back(0);
      }
      made.class_of.set(rank, found);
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

Ranks World::set_of(std::span<const int> ranks) {
  if (ranks.empty()) return nobody_;
  const auto [lowest, highest] = std::ranges::minmax(ranks);
  std::vector<int64_t> keys(highest - lowest + 1, -1);
  for (const int rank : ranks) keys[rank - lowest] = 0;
  return intern(lowest, keys);
}

const Partition* World::overlap(const Partition* a, const Partition* b) {
  if (a == b || b == everyone_) return a;
  if (a == everyone_) return b;
  if (are_apart(a, b)) return nobody_;
  if (b->is_one_rank()) std::swap(a, b);
  if (a->is_one_rank()) return b->has(a->low()) ? a : nobody_;
  return remember(overlaps_, a, b, [&] {
    return tabulate(std::max(a->low(), b->low()), std::min(a->high(), b->high()), [&](int rank) {
      return a->has(rank) && b->has(rank) ? int64_t{a->class_of[rank]} * b->count() + b->class_of[rank] : -1;
    });
  });
}

const Partition* World::overlay(const Partition* a, const Partition* b) {
  if (a == b || b == nobody_ || a == everyone_) return a;
  if (a == nobody_) return b;
  return remember(overlays_, a, b, [&] {
    return tabulate(std::min(a->low(), b->low()), std::max(a->high(), b->high()), [&](int rank) {
      if (a->has(rank)) return a->class_of[rank];
      return b->has(rank) ? a->count() + b->class_of[rank] : -1;
    });
  });
}

const Partition* World::overlay(std::span<const Partition* const> layers) {
  if (layers.empty()) return nobody_;
  if (layers.size() <= 2) return overlay(layers.front(), layers.back());
  int low = size_;
  int high = 0;
  for (const Partition* layer : layers) {
    if (layer->empty()) continue;
    low = std::min(low, layer->low());
    high = std::max(high, layer->high());
  }
  std::vector<int64_t> keys(std::max(high - low, 0), -1);
  int64_t classes_above = 0;
  for (const Partition* layer : layers) {
    for (int rank = layer->low(); rank < layer->high(); ++rank) {
      if (layer->has(rank) && keys[rank - low] < 0) keys[rank - low] = classes_above + layer->class_of[rank];
    }
    classes_above += layer->count();
  }
  return intern(low, keys);
}

Ranks World::support(const Partition* partition) {
  if (partition->count() <= 1) return partition;
  return remember(supports_, partition, nullptr, [&] { return where(partition, [](int) { return true; }); });
}

Ranks World::minus(Ranks a, Ranks b) {
  if (are_apart(a, b)) return a;
  if (a == b || b == everyone_) return nobody_;
  if (a->is_one_rank()) return b->has(a->low()) ? nobody_ : a;
  return remember(differences_, a, b, [&] { return where(a, [&](int rank) { return !b->has(rank); }); });
}

const Groups* World::groups(const Mesh& mesh, const MeshDims& dims) {
  for (const Groups& known : mesh_groups_) {
    const MeshAxes& axes = *known.axes;
    if (axes.dims == dims && (axes.mesh.is_same_object(mesh) || axes == MeshAxes{mesh, dims})) return &known;
  }
  const Partition* partition = partition_by([&](int rank) { return mesh.has(rank) ? mesh.member(rank, dims, 0) : -1; });
  const Partition* places =
      partition_by([&](int rank) { return mesh.has(rank) ? mesh.index_in_group(rank, dims) : -1; });
  const auto twin = std::ranges::find_if(mesh_groups_, [&](const Groups& known) {
    return known.partition == partition && known.axes->mesh.lineage(known.axes->dims) == mesh.lineage(dims);
  });
  const int identity = twin != mesh_groups_.end() ? twin->identity : identities_++;
  return &mesh_groups_.emplace_back(
      Groups{identity, partition, places, mesh.group_size(dims), mesh.joined_names(dims), MeshAxes{mesh, dims}});
}

const Groups* World::listed_group(std::string name, std::vector<int> ranks) {
  const Ranks members = set_of(ranks);
  const auto size = static_cast<int>(ranks.size());
  ByRank place_of(members->low(), members->high());
  for (int place = 0; place < size; ++place) place_of.set(ranks[place], place);
  const Partition* places = partition_by(members, [&](int rank) { return place_of[rank]; });
  return &listed_groups_.emplace_back(Groups{identities_++, members, places, size, std::move(name), std::nullopt,
                                             std::move(ranks), std::move(place_of)});
}

const Groups* World::named_group(const std::string& name, Ranks members) {
  const Groups*& group = named_groups_[{name, members}];
  if (group == nullptr) group = listed_group(name, members->ranks());
  return group;
}

const Partition* World::by_coordinates(const Mesh& mesh, const MeshDims& dims) {
  const Partition* result = ranks_of(mesh);
  for (const int dim : dims) result = overlap(result, groups(mesh, {dim})->places);
  return result;
}

Ranks World::whole_groups(Ranks ranks, const Groups& groups) {
  if (ranks == everyone_) return groups.axes ? ranks_of(groups.axes->mesh) : groups.partition;
  if (ranks == nobody_ || ranks->population[0] < groups.size) return nobody_;
  return remember(whole_groups_, ranks, groups.partition, [&] {
    const Partition* parts = overlap(ranks, groups.partition);
    return where(parts, [&](int rank) { return parts->population[parts->class_of[rank]] == groups.size; });
  });
}

Ranks World::touched_groups(Ranks ranks, const Groups& groups) {
  if (ranks == everyone_) return whole_groups(ranks, groups);
  return remember(touched_groups_, ranks, groups.partition, [&] {
    std::vector<bool> is_touched(groups.partition->count());
    for (const int rank : overlap(ranks, groups.partition)->first_rank)
      is_touched[groups.partition->class_of[rank]] = true;
    return where(groups.partition, [&](int rank) -> bool { return is_touched[groups.partition->class_of[rank]]; });
  });
}

const Partition* World::alike_groups(const Partition* classes, const Groups& groups) {
  return remember(alike_groups_, classes, &groups, [&] {
    const Partition* complete = overlap(whole_groups(support(classes), groups), groups.partition);
    std::map<std::vector<int>, int> seen;
    std::vector<int> key_of_group;
    for (const int first : complete->first_rank) {
      std::vector<int> members = groups.members(first);
      for (int& member : members) member = classes->class_of[member];
      key_of_group.push_back(seen.try_emplace(std::move(members), seen.size()).first->second);
    }
    return partition_by(complete, [&](int rank) { return key_of_group[complete->class_of[rank]]; });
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
    classes = partition_by(classes, [&](int rank) { return labels[classes->class_of[rank]]; });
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
