#include "sim/runtime/leaf_source.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <fstream>
#include <numeric>
#include <unordered_map>

#include "core/base/text.hpp"
#include "core/layout/pieces.hpp"
#include "core/tensor/element.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

constexpr fill::Range small_integers{-9, 10};
constexpr fill::Range coin{0, 2};

using NormalTable = std::array<double, 1024>;

/// Normal samples, shifted and scaled so that a sum of four has mean 0 and variance 1.
NormalTable make_normal_table() {
  NormalTable table{};
  Random random(0);
  for (double& sample : table) sample = random.normal();
  const auto count = static_cast<double>(table.size());
  const double mean = std::accumulate(table.begin(), table.end(), 0.0) / count;
  for (double& sample : table) sample -= mean;
  const double deviation = std::sqrt(std::inner_product(table.begin(), table.end(), table.begin(), 0.0) / count);
  for (double& sample : table) sample /= 2 * deviation;
  return table;
}

/// Ten times faster than a logarithm and a cosine.
double normal_from(const NormalTable& table, uint64_t bits) {
  const auto pick = [&](unsigned shift) { return table[(bits >> shift) % table.size()]; };
  return (pick(0) + pick(16)) + (pick(32) + pick(48));
}

/// A multiple of `gap`, a power of two, so that no rounding takes it up to 1.
double uniform_from(uint64_t bits, double gap) {
  return std::floor(static_cast<double>(bits >> 11U) * 0x1p-53 / gap) * gap;
}

/// Writes `element(index)` for each flat index of `region`, from dimension `dim` in, and gives the end.
template <class T, class Element>
T* write_region(T* out, const Dims& shape, const Region& region, int dim, int64_t outer, const Element& element) {
  if (shape.empty()) {
    *out = convert<T>(element(0));
    return out + 1;
  }
  for (const Interval& interval : region[dim]) {
    const int64_t begin = outer * shape[dim] + interval.begin;
    const int64_t end = begin + interval.size();
    if (dim + 1 == shape.size()) {
      for (int64_t index = begin; index < end; ++index) *out++ = convert<T>(element(index));
    } else {
      for (int64_t index = begin; index < end; ++index) out = write_region(out, shape, region, dim + 1, index, element);
    }
  }
  return out;
}

Tensor read_stored(const fill::Stored& stored, const Spec& spec) {
  static_assert(std::endian::native == std::endian::little, "stored tensors are little-endian");
  Tensor whole = Tensor::empty(spec.shape(), spec.dtype(), serial_host());
  const int64_t bytes = whole.numel() * size_of(spec.dtype());
  std::ifstream stream(stored.file, std::ios::binary);
  if (!stream.seekg(stored.offset).read(whole.data<char>(), bytes))
    refuse("cannot read {}", in_quotes(stored.file.string()));
  if (spec.dtype() == DType::Bool) {
    for (uint8_t& byte : std::span(whole.data<uint8_t>(), bytes)) byte = byte != 0 ? 1 : 0;
  }
  return whole;
}

class Leaf {
 public:
  Leaf(Spec spec, Fill fill, uint64_t seed) : spec_(std::move(spec)), fill_(std::move(fill)), seed_(seed) {
    if (std::holds_alternative<fill::Random>(fill_) && !is_floating(spec_.dtype())) {
      const int64_t low = std::max(small_integers.low, facts_of(spec_.dtype()).lowest);
      fill_ = spec_.dtype() == DType::Bool ? coin : fill::Range{low, small_integers.high};
    }
    for (const int dim : spec_.layout().pending()) {
      const Placement& partial = spec_.placements()[dim];
      auto stage = std::ranges::find(stages_, partial, &Stage::partial);
      if (stage == stages_.end()) stage = stages_.insert(stage, {partial, {}});
      stage->dims.push_back(dim);
    }
    for (const Stage& stage : stages_) {
      for (const int dim : stage.dims) pending_.push_back(dim);
    }
  }

  Tensor shards(std::span<const int> ranks) {
    const auto rows = static_cast<int64_t>(ranks.size());
    Tensor block = Tensor::empty(spec_.local_shape(ranks[0]), spec_.dtype(), serial_host(), rows);
    if (block.numel() == 0) return block;
    if (const auto* stored = std::get_if<fill::Stored>(&fill_)) fill_ = read_stored(*stored, spec_);
    for (int64_t row = 0; row < rows; ++row) {
      const int rank = ranks[row];
      if (const auto* given = std::get_if<fill::Shards>(&fill_)) {
        copy_into(block.rows(row), given->by_rank[rank]);
      } else if (pending_.empty()) {
        write_value(block.rows(row), rank);
      } else {
        copy_into(block.rows(row), take_piece(rank));
      }
    }
    return block;
  }

 private:
  /// The pending mesh dimensions of one kind. There are several stages only where linear Partials are mixed.
  struct Stage {
    Placement partial;
    MeshDims dims;
  };
  struct Pieces {
    Tensors all;
    size_t taken = 0;
  };

  /// The part of the whole value that lies where `rank`'s shard does.
  void write_value(const Tensor& target, int rank) const {
    const Region region = spec_.layout().region(spec_.mesh().coordinates(rank));
    const auto write = [&](const auto& element) {
      visit_dtype(target.dtype(),
                  [&]<class T>(T) { write_region(target.data<T>(), spec_.shape(), region, 0, 0, element); });
    };
    const uint64_t seed = mix(seed_, 0);
    if (const auto* whole = std::get_if<Tensor>(&fill_)) {
      copy_into(target, shard_of(*whole, region));
    } else if (const auto* number = std::get_if<Scalar>(&fill_)) {
      copy_into(target, full({}, *number, target.dtype(), serial_host()));
    } else if (const auto* range = std::get_if<fill::Range>(&fill_)) {
      const auto low = static_cast<uint64_t>(range->low);
      const __uint128_t width = static_cast<uint64_t>(range->high) - low;
      write([=](int64_t index) { return static_cast<int64_t>(low + ((mix(seed, index) * width) >> 64U)); });
    } else if (const auto* chance = std::get_if<fill::Chance>(&fill_)) {
      write(
          [=, bound = chance->probability](int64_t index) { return uniform_from(mix(seed, index), 0x1p-53) < bound; });
    } else if (std::holds_alternative<fill::Uniform>(fill_)) {
      write([=, gap = epsilon(target.dtype()) / 2](int64_t index) { return uniform_from(mix(seed, index), gap); });
    } else if (const auto* arange = std::get_if<fill::Arange>(&fill_)) {
      write([first = arange->first](int64_t index) { return index == 0 ? first : index; });
    } else {
      static const NormalTable table = make_normal_table();
      write([seed](int64_t index) { return normal_from(table, mix(seed, index)); });
    }
  }

  Tensors split_shard(int rank, int shard) const {
    Tensors pieces{Tensor::empty(spec_.local_shape(rank), spec_.dtype(), serial_host())};
    write_value(pieces[0], rank);
    Random random(mix(mix(seed_, "pieces"), shard));
    for (const Stage& stage : stages_) {
      Tensors finer;
      for (const Tensor& piece : pieces) {
        const Tensors parts = split_partial(piece, stage.partial, spec_.mesh().group_size(stage.dims), random);
        finer.insert(finer.end(), parts.begin(), parts.end());
      }
      pieces = std::move(finer);
    }
    return pieces;
  }

  /// A shard's pieces are made together, and let go once as many have been taken. Making them again gives the same.
  Tensor take_piece(int rank) {
    const int shard = spec_.mesh().index_in_group(rank, splitting_dims(spec_.layout()));
    Pieces& pieces = pieces_[shard];
    if (pieces.all.empty()) pieces.all = split_shard(rank, shard);
    Tensor piece = pieces.all[spec_.mesh().index_in_group(rank, pending_)];
    if (++pieces.taken == pieces.all.size()) pieces_.erase(shard);
    return piece;
  }

  Spec spec_;
  Fill fill_;
  uint64_t seed_;
  std::vector<Stage> stages_;
  /// The dimensions of all stages, in the order that numbers the pieces.
  MeshDims pending_;
  std::unordered_map<int, Pieces> pieces_;
};

}  // namespace

Tensor filled(const Dims& shape, DType dtype, Fill fill, uint64_t seed) {
  static const Mesh one_rank(Dims{1});
  return Leaf(Spec(one_rank, shape, dtype, Placements(1)), std::move(fill), seed).shards(std::array{0});
}

LeafSource leaf_source(World& world, const Spec& spec, Fill fill, uint64_t seed) {
  const Partition* varies = std::holds_alternative<fill::Shards>(fill)
                                ? world.overlap(world.each_alone(), world.ranks_of(spec.mesh()))
                                : world.overlap(world.by_coordinates(spec.mesh(), splitting_dims(spec.layout())),
                                                world.by_coordinates(spec.mesh(), spec.layout().pending()));
  const bool is_stored = std::holds_alternative<fill::Stored>(fill);
  const auto source = [leaf = std::make_shared<Leaf>(spec, std::move(fill), seed)](std::span<const int> ranks) {
    return leaf->shards(ranks);
  };
  const auto whole_bytes = static_cast<double>(product(spec.shape()) * size_of(spec.dtype()));
  return {varies, {.source = source, .buffer_bytes = is_stored ? whole_bytes : 0, .is_deferred = is_stored}};
}

}  // namespace shardsim::internal
