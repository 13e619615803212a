#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/dims.hpp"

namespace shardsim::internal {

/// Indices of mesh dimensions. In a group over several, the first varies slowest.
using MeshDims = InlineVector<int, limits::mesh_dims>;

/// An immutable strided layout over a rank map that it shares with the meshes derived from it. A derived mesh still
/// covers every rank of that map, as parallel *copies* of itself. Cheap to copy, and safe to share between threads.
class Mesh {
 public:
  /// `names` may be empty, which names the dimensions "0", "1", ...; empty `ranks` means 0, 1, 2, ...
  explicit Mesh(const Dims& shape, std::vector<std::string> names = {}, std::vector<int> ranks = {});

  /// Over some of the ranks of a world, in groups of its own.
  static Mesh over(int world_size, const Dims& shape, std::vector<std::string> names, std::vector<int> ranks);

  Mesh slice(const std::vector<std::string>& names) const;
  /// A 1-D mesh over `names`, whose dimension is called `name`.
  Mesh flatten(const std::vector<std::string>& names, const std::string& name) const;
  Mesh unflatten(std::string_view dim, const Dims& shape, const std::vector<std::string>& names) const;
  static Mesh concatenate(const std::vector<Mesh>& meshes);
  /// The same ranks and names, in groups that are not this mesh's.
  Mesh with_new_groups() const;

  int ndim() const { return shape().size(); }
  const Dims& shape() const;
  const std::vector<std::string>& names() const;
  /// "dp+tp".
  std::string joined_names(const MeshDims& dims) const;
  /// Refuses an unknown name, and suggests the nearest.
  int dim_named(std::string_view name) const;
  MeshDims all_dims() const;
  /// Ranks in one copy.
  int size() const;
  /// Ranks in all copies.
  int rank_count() const;
  int copies() const { return rank_count() / size(); }
  /// With the ranks that are in no copy.
  int world_size() const;
  bool covers_world() const { return rank_count() == world_size(); }
  bool has(int rank) const;

  /// These are for a rank that it has, and take time that does not depend on the number of ranks.
  int coordinate(int rank, int dim) const;
  Dims coordinates(int rank) const;
  int group_size(const MeshDims& dims) const;
  /// The place of `rank` in its group over `dims`.
  int index_in_group(int rank, const MeshDims& dims) const;
  /// Member `index` of the group over `dims` that `rank` is in.
  int member(int rank, const MeshDims& dims, int index) const;

  /// The ranks that differ from `rank` only along `dims`, in mesh order.
  std::vector<int> group(int rank, const MeshDims& dims) const;
  /// Every such group, of every copy, once.
  std::vector<std::vector<int>> groups(const MeshDims& dims) const;

  /// Tells apart groups that have the same members. It is 0 along the root's dimensions, slices and flattening keep it,
  /// and each dimension that `unflatten` makes has its own.
  uint64_t lineage(const MeshDims& dims) const;

  bool is_same_object(const Mesh& other) const { return data_ == other.data_; }
  /// Compares rank maps and layouts, not names or lineages.
  friend bool operator==(const Mesh& a, const Mesh& b);
  /// Stored, so free.
  uint64_t hash() const;

 private:
  struct Data;
  explicit Mesh(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  Mesh(int world_size, const Dims& shape, std::vector<std::string> names, std::vector<int> ranks);

  std::shared_ptr<const Data> data_;
};

/// Some dimensions of a mesh, along which its ranks fall into groups.
struct MeshAxes {
  Mesh mesh;
  MeshDims dims;

  std::string name() const { return mesh.joined_names(dims); }
  int group_size() const { return mesh.group_size(dims); }
  friend bool operator==(const MeshAxes& a, const MeshAxes& b) {
    return a.dims == b.dims && a.mesh == b.mesh && a.mesh.names() == b.mesh.names() &&
           a.mesh.lineage(a.dims) == b.mesh.lineage(b.dims);
  }
};

}  // namespace shardsim::internal
