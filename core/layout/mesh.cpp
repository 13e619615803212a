#include "core/layout/mesh.hpp"

#include <algorithm>
#include <numeric>

#include "core/base/random.hpp"
#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// One digit of a rank's row-major position in the root mesh.
struct Mode {
  int size;
  int stride;

  int digit(int position) const { return position / stride % size; }
  friend bool operator==(const Mode&, const Mode&) = default;
};

/// A mesh dimension, slowest digit first. No mode has size 1 and no two neighbours could be one, so equal dimensions
/// have equal lists. Flattening dp and tp of a 2x3x4 mesh gives (2, 12), (4, 1).
using Modes = std::vector<Mode>;

void append(Modes& modes, Mode mode) {
  if (mode.size == 1) return;
  if (!modes.empty() && modes.back().stride == mode.size * mode.stride) {
    modes.back() = {modes.back().size * mode.size, mode.stride};
  } else {
    modes.push_back(mode);
  }
}

/// Takes the slowest `size` coordinates off `rest`.
Modes take_outer(Modes& rest, int size, std::string_view name) {
  Modes taken;
  while (size > 1) {
    Mode& outer = rest.front();
    const int part = std::min(size, outer.size);
    if (std::max(size, outer.size) % part != 0) {
      refuse("cannot unflatten {} to this shape: its ranks would not be evenly spaced", in_quotes(name));
    }
    outer.size /= part;
    append(taken, {part, outer.stride * outer.size});
    if (outer.size == 1) rest.erase(rest.begin());
    size /= part;
  }
  return taken;
}

bool independent(const Modes& first, const Modes& second) {
  return std::ranges::all_of(first, [&](Mode a) {
    return std::ranges::all_of(
        second, [&](Mode b) { return a.stride % (b.size * b.stride) == 0 || b.stride % (a.size * a.stride) == 0; });
  });
}

int count_ranks(const Dims& shape) {
  if (shape.empty()) refuse("a mesh needs a shape of at least one dimension");
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1) refuse("mesh shape {} has a size below 1", to_string(shape));
    if (size > limits::ranks || count * size > limits::ranks) {
      refuse("mesh shape {} is past the limit of {} ranks", to_string(shape), limits::ranks);
    }
    count *= size;
  }
  return static_cast<int>(count);
}

void check_name_count(const Dims& shape, const std::vector<std::string>& names) {
  if (std::ssize(names) != shape.size()) {
    refuse("shape {} needs {} names, not {}", to_string(shape), shape.size(), names.size());
  }
}

/// Which rank sits at each position of the root mesh. The identity stores nothing.
class RankMap {
 public:
  RankMap(int world_size, int count, std::vector<int> ranks) : world_size_(world_size), count_(count), hash_(count) {
    if (ranks.empty() && count == world_size) return;
    if (std::ssize(ranks) != count) refuse("the mesh has {} ranks, but \"ranks\" lists {}", count, ranks.size());
    std::vector<int> positions(world_size, -1);
    for (int position = 0; position < count; ++position) {
      const int rank = ranks[position];
      if (rank < 0 || rank >= world_size) refuse("ranks go from 0 to {}, but \"ranks\" lists {}", world_size - 1, rank);
      if (positions[rank] >= 0) refuse("\"ranks\" lists rank {} twice", rank);
      positions[rank] = position;
    }
    if (count == world_size && std::ranges::is_sorted(ranks)) return;
    for (const int rank : ranks) hash_ = mix(hash_, rank);
    ranks_ = std::move(ranks);
    positions_ = std::move(positions);
  }

  int world_size() const { return world_size_; }
  int count() const { return count_; }
  uint64_t hash() const { return hash_; }
  int rank_at(int position) const { return ranks_.empty() ? position : ranks_[position]; }
  /// -1 for a rank that has none.
  int position_of(int rank) const { return ranks_.empty() ? rank : positions_[rank]; }

  friend bool operator==(const RankMap& a, const RankMap& b) {
    return &a == &b || (a.world_size_ == b.world_size_ && a.ranks_ == b.ranks_);
  }

 private:
  int world_size_;
  int count_;
  uint64_t hash_;
  std::vector<int> ranks_;
  std::vector<int> positions_;
};

}  // namespace

struct Mesh::Data {
  explicit Data(std::shared_ptr<const RankMap> ranks) : map(std::move(ranks)), hash(map->hash()) {}

  void add(const std::string& name, Modes modes, uint64_t lineage) {
    if (shape.size() == limits::mesh_dims) refuse("a mesh has at most {} dimensions", limits::mesh_dims);
    for (int d = 0; d < shape.size(); ++d) {
      if (names[d] == name) refuse("the mesh names dimension {} twice", in_quotes(name));
      if (!independent(dims[d], modes)) refuse("dimensions {} and {} overlap", in_quotes(names[d]), in_quotes(name));
    }
    int64_t size = 1;
    for (const Mode mode : modes) {
      size *= mode.size;
      hash = mix(mix(hash, mode.size), mode.stride);
    }
    hash = mix(hash, 0);
    shape.push_back(size);
    names.push_back(name);
    dims.push_back(std::move(modes));
    // A dimension of size 1 changes no group that it is added to.
    lineages.push_back(size == 1 ? 0 : lineage);
  }

  int coordinate(int position, int dim) const {
    int result = 0;
    for (const Mode mode : dims[dim]) result = result * mode.size + mode.digit(position);
    return result;
  }

  std::shared_ptr<const RankMap> map;
  uint64_t hash;
  Dims shape;
  std::vector<std::string> names;
  std::vector<Modes> dims;
  std::vector<uint64_t> lineages;
};

Mesh::Mesh(const Dims& shape, std::vector<std::string> names, std::vector<int> ranks)
    : Mesh(count_ranks(shape), shape, std::move(names), std::move(ranks)) {}

Mesh Mesh::over(int world_size, const Dims& shape, std::vector<std::string> names, std::vector<int> ranks) {
  return Mesh(world_size, shape, std::move(names), std::move(ranks)).with_new_groups();
}

Mesh::Mesh(int world_size, const Dims& shape, std::vector<std::string> names, std::vector<int> ranks) {
  int stride = count_ranks(shape);
  if (names.empty()) {
    for (int d = 0; d < shape.size(); ++d) names.push_back(std::to_string(d));
  }
  check_name_count(shape, names);
  auto data = std::make_shared<Data>(std::make_shared<const RankMap>(world_size, stride, std::move(ranks)));
  for (int d = 0; d < shape.size(); ++d) {
    const int size = static_cast<int>(shape[d]);
    stride /= size;
    Modes modes;
    append(modes, {size, stride});
    data->add(names[d], std::move(modes), 0);
  }
  data_ = std::move(data);
}

Mesh Mesh::slice(const std::vector<std::string>& names) const {
  if (names.empty()) refuse("a mesh needs at least one dimension");
  auto data = std::make_shared<Data>(data_->map);
  for (const std::string& name : names) {
    const int dim = dim_named(name);
    data->add(name, data_->dims[dim], data_->lineages[dim]);
  }
  return Mesh(std::move(data));
}

Mesh Mesh::flatten(const std::vector<std::string>& names, const std::string& name) const {
  const Mesh chosen = slice(names);
  Modes joined;
  for (const Modes& modes : chosen.data_->dims) {
    for (const Mode mode : modes) append(joined, mode);
  }
  auto data = std::make_shared<Data>(data_->map);
  data->add(name, std::move(joined), chosen.lineage(chosen.all_dims()));
  return Mesh(std::move(data));
}

Mesh Mesh::unflatten(std::string_view dim, const Dims& shape, const std::vector<std::string>& names) const {
  const int target = dim_named(dim);
  if (count_ranks(shape) != data_->shape[target]) {
    refuse("cannot unflatten {}, of size {}, to shape {}", in_quotes(dim), data_->shape[target], to_string(shape));
  }
  check_name_count(shape, names);
  auto data = std::make_shared<Data>(data_->map);
  for (int d = 0; d < ndim(); ++d) {
    Modes modes = data_->dims[d];
    if (d != target) {
      data->add(data_->names[d], std::move(modes), data_->lineages[d]);
      continue;
    }
    for (int i = 0; i < shape.size(); ++i) {
      data->add(names[i], take_outer(modes, static_cast<int>(shape[i]), dim), mix(data_->lineages[d], names[i]));
    }
  }
  return Mesh(std::move(data));
}

Mesh Mesh::concatenate(const std::vector<Mesh>& meshes) {
  if (meshes.empty()) refuse("there are no meshes to concatenate");
  auto data = std::make_shared<Data>(meshes.front().data_->map);
  for (const Mesh& mesh : meshes) {
    if (*mesh.data_->map != *data->map) refuse("only meshes derived from one arrangement of ranks can be concatenated");
    for (int d = 0; d < mesh.ndim(); ++d) data->add(mesh.names()[d], mesh.data_->dims[d], mesh.data_->lineages[d]);
  }
  return Mesh(std::move(data));
}

Mesh Mesh::with_new_groups() const {
  auto data = std::make_shared<Data>(data_->map);
  for (int d = 0; d < ndim(); ++d) data->add(names()[d], data_->dims[d], mix(data_->lineages[d], names()[d]));
  return Mesh(std::move(data));
}

const Dims& Mesh::shape() const { return data_->shape; }
const std::vector<std::string>& Mesh::names() const { return data_->names; }
int Mesh::size() const { return static_cast<int>(product(shape())); }
int Mesh::rank_count() const { return data_->map->count(); }
int Mesh::world_size() const { return data_->map->world_size(); }
bool Mesh::has(int rank) const { return data_->map->position_of(rank) >= 0; }
uint64_t Mesh::hash() const { return data_->hash; }

std::string Mesh::joined_names(const MeshDims& dims) const {
  std::string result;
  for (const int dim : dims) result += (result.empty() ? "" : "+") + names()[dim];
  return result;
}

int Mesh::dim_named(std::string_view name) const {
  const auto found = std::ranges::find(names(), name);
  if (found == names().end()) refuse_unknown("mesh dimension", name, names());
  return static_cast<int>(found - names().begin());
}

MeshDims Mesh::all_dims() const {
  MeshDims dims = MeshDims::filled(ndim(), 0);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

int Mesh::coordinate(int rank, int dim) const { return data_->coordinate(data_->map->position_of(rank), dim); }

Dims Mesh::coordinates(int rank) const {
  Dims result = shape();
  for (int d = 0; d < ndim(); ++d) result[d] = coordinate(rank, d);
  return result;
}

int Mesh::group_size(const MeshDims& dims) const {
  int64_t count = 1;
  for (const int dim : dims) count *= shape()[dim];
  return static_cast<int>(count);
}

int Mesh::index_in_group(int rank, const MeshDims& dims) const {
  int64_t index = 0;
  for (const int dim : dims) index = index * shape()[dim] + coordinate(rank, dim);
  return static_cast<int>(index);
}

int Mesh::member(int rank, const MeshDims& dims, int index) const {
  int position = data_->map->position_of(rank);
  for (int i = dims.size() - 1; i >= 0; --i) {
    const Modes& modes = data_->dims[dims[i]];
    for (auto mode = modes.rbegin(); mode != modes.rend(); ++mode) {
      position += (index % mode->size - mode->digit(position)) * mode->stride;
      index /= mode->size;
    }
  }
  return data_->map->rank_at(position);
}

std::vector<int> Mesh::group(int rank, const MeshDims& dims) const {
  std::vector<int> members(group_size(dims));
  for (int index = 0; index < std::ssize(members); ++index) members[index] = member(rank, dims, index);
  return members;
}

std::vector<std::vector<int>> Mesh::groups(const MeshDims& dims) const {
  std::vector<std::vector<int>> result;
  for (int position = 0; position < rank_count(); ++position) {
    const int rank = data_->map->rank_at(position);
    if (index_in_group(rank, dims) == 0) result.push_back(group(rank, dims));
  }
  return result;
}

uint64_t Mesh::lineage(const MeshDims& dims) const {
  uint64_t sum = 0;
  for (const int dim : dims) sum += data_->lineages[dim];
  return sum;
}

bool operator==(const Mesh& a, const Mesh& b) {
  return a.data_ == b.data_ ||
         (a.hash() == b.hash() && a.data_->dims == b.data_->dims && *a.data_->map == *b.data_->map);
}

}  // namespace shardsim::internal
