#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/base/random.hpp"
#include "core/exec/by_rank.hpp"
#include "core/layout/spec.hpp"

namespace shardsim::internal {

/// Sorts some of the ranks into classes, numbered in the order of their lowest ranks.
struct Partition {
  /// -1 for a rank in no class. Its stretch runs from the lowest rank that has a class to the highest.
  ByRank class_of;
  /// By class.
  std::vector<int> first_rank;
  std::vector<int> population;

  int count() const { return static_cast<int>(first_rank.size()); }
  bool empty() const { return first_rank.empty(); }
  bool has(int rank) const { return class_of[rank] >= 0; }
  int low() const { return class_of.low(); }
  int high() const { return class_of.high(); }
  bool is_one_rank() const { return high() - low() == 1; }
  /// Ascending.
  std::vector<int> ranks() const;
};

/// A set of ranks: a partition with one class, or none.
using Ranks = const Partition*;

/// The groups that a call runs in side by side: ordered lists of ranks, all of one size. They are those along some
/// axes of a mesh, or else one list of any ranks.
struct Groups {
  /// Calls meet only in groups of one identity. Those have one partition, but others may have it too.
  int identity;
  /// Leaves out the ranks that are in no group.
  const Partition* partition;
  /// Classes by place in the group. With `partition`, it tells whether two meshes give the same groups.
  const Partition* places;
  int size;
  /// "tp", "dp+tp", or whatever a list is called.
  std::string name;
  std::optional<MeshAxes> axes;
  /// Where there are no axes: the members, and the place of each.
  std::vector<int> listed;
  ByRank place_of;

  /// These are for a rank that is in a group.
  std::vector<int> members(int rank) const { return axes ? axes->mesh.group(rank, axes->dims) : listed; }
  int index_of(int rank) const { return axes ? axes->mesh.index_in_group(rank, axes->dims) : place_of[rank]; }
  int member(int rank, int index) const { return axes ? axes->mesh.member(rank, axes->dims, index) : listed[index]; }
};

/// The shape of a value on each rank.
struct Shapes {
  const Partition* classes;
  std::vector<Dims> shapes;

  const Dims& on(int rank) const { return shapes[classes->class_of[rank]]; }
};

struct PointerPairHash {
  template <class A, class B>
  size_t operator()(const std::pair<A*, B*>& pair) const {
    return mix(reinterpret_cast<uintptr_t>(pair.first), reinterpret_cast<uintptr_t>(pair.second));
  }
};

/// Owns the partitions of one run's ranks. Equal partitions are one object and every operation is remembered, so a
/// step that treats the ranks as an earlier one did costs nothing for each rank. Use it from one thread at a time.
class World {
 public:
  explicit World(int size);
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int size() const { return size_; }
  Ranks everyone() const { return everyone_; }
  Ranks nobody() const { return nobody_; }
  const Partition* each_alone();

  /// Sorts the ranks of `among`. Those with equal keys share a class; a negative key leaves the rank out.
  template <class Key>
  const Partition* partition_by(const Partition* among, const Key& key) {
    return tabulate(among->low(), among->high(), [&](int rank) { return among->has(rank) ? int64_t{key(rank)} : -1; });
  }
  template <class Key>
  const Partition* partition_by(const Key& key) {
    return tabulate(0, size_, key);
  }
  template <class Predicate>
  Ranks where(const Partition* among, const Predicate& holds) {
    return partition_by(among, [&](int rank) { return holds(rank) ? 0 : -1; });
  }
  template <class Predicate>
  Ranks where(const Predicate& holds) {
    return where(everyone_, holds);
  }
  /// In any order.
  Ranks set_of(std::span<const int> ranks);

  /// The ranks in both, together where both have them together. Of two sets, their intersection.
  const Partition* overlap(const Partition* a, const Partition* b);
  /// The classes of `a`, and what is left of those of `b`.
  const Partition* overlay(const Partition* a, const Partition* b);
  /// Of any number, each over those after it, in time that is linear in their sizes.
  const Partition* overlay(std::span<const Partition* const> layers);
  Ranks support(const Partition* partition);
  Ranks unite(Ranks a, Ranks b) { return support(overlay(a, b)); }
  Ranks unite(std::span<const Ranks> sets) { return support(overlay(sets)); }
  Ranks minus(Ranks a, Ranks b);
  bool covers(Ranks all, Ranks some) { return overlap(all, some) == some; }

  Ranks ranks_of(const Mesh& mesh) { return mesh.covers_world() ? everyone_ : groups(mesh, {})->places; }
  const Groups* groups(const Mesh& mesh, const MeshDims& dims);
  /// A new group of distinct ranks, in this order.
  const Groups* listed_group(std::string name, std::vector<int> ranks);
  /// One group of `members`, in their order. Asking again gives the same one.
  const Groups* named_group(const std::string& name, Ranks members);
  const Partition* by_coordinates(const Mesh& mesh, const MeshDims& dims);
  /// The ranks whose whole group is in `ranks`, and those with any of their group in it.
  Ranks whole_groups(Ranks ranks, const Groups& groups);
  Ranks touched_groups(Ranks ranks, const Groups& groups);
  /// Puts together the groups whose members, in order, are in the same classes. Leaves out incomplete groups.
  const Partition* alike_groups(const Partition* classes, const Groups& groups);

  std::shared_ptr<const Shapes> uniform(const Dims& shape) const;
  /// From one shape for each class; classes with equal shapes are merged.
  std::shared_ptr<const Shapes> shapes(const Partition* classes, std::vector<Dims> shapes);
  std::shared_ptr<const Shapes> shapes(const Mesh& mesh, const Layout& layout);

 private:
  using Memo = std::unordered_map<std::pair<const void*, const void*>, const Partition*, PointerPairHash>;

  template <class Key>
  const Partition* tabulate(int low, int high, const Key& key) {
    std::vector<int64_t> keys(high - low);
    for (int rank = low; rank < high; ++rank) keys[rank - low] = key(rank);
    return intern(low, keys);
  }
  /// `keys` are those of the ranks from `low` on.
  const Partition* intern(int low, std::span<const int64_t> keys);
  template <class Make>
  static const Partition* remember(Memo& memo, const void* a, const void* b, const Make& make);

  int size_;
  std::unordered_multimap<uint64_t, Partition> partitions_;
  std::deque<Groups> mesh_groups_;
  std::deque<Groups> listed_groups_;
  std::map<std::pair<std::string, Ranks>, const Groups*> named_groups_;
  int identities_ = 0;
  struct UnevenShapes {
    Mesh mesh;
    Layout layout;
    std::shared_ptr<const Shapes> shapes;
  };
  std::unordered_multimap<uint64_t, UnevenShapes> uneven_shapes_;
  Ranks everyone_;
  Ranks nobody_;
  const Partition* each_alone_ = nullptr;
  Memo overlaps_, overlays_, supports_, differences_, whole_groups_, touched_groups_, alike_groups_;
};

/// The mesh dimensions that split the tensor, in the order of its splits.
MeshDims splitting_dims(const Layout& layout);

}  // namespace shardsim::internal
