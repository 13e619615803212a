// The quick ways to join and compare shards must miss nothing that the plain ones see.
#include "sim/judges/values/assembly.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "core/layout/pieces.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/difference.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

Tensor counting(const Dims& shape) {
  return cast(reshape(arange(product(shape), serial_host()), shape), DType::Float32);
}

/// Each rank's part of `whole`, times its place on the pending dimensions, counted from 1.
Shards dealt(const Tensor& whole, const Spec& spec, const SlotMap* map) {
  const Mesh& mesh = spec.mesh();
  Shards shards{map};
  for (const std::vector<int>& ranks : map->ranks_of_block) {
    const Tensor& block = shards.blocks.emplace_back(
        Tensor::empty(spec.local_shape(ranks[0]), whole.dtype(), serial_host(), std::ssize(ranks)));
    for (const int rank : ranks) {
      const Tensor part = shard_of(whole, spec.layout().region(mesh.coordinates(rank)));
      copy_into(block.rows(map->row_of(rank)), part * (1 + mesh.index_in_group(rank, spec.layout().pending())));
    }
  }
  return shards;
}

}  // namespace

TEST_CASE("Shards are joined into the whole, however they are placed and stored", "[checks]") {
  std::vector<int> order(12);
  std::iota(order.begin(), order.end(), 0);
  if (GENERATE(false, true)) std::swap(order[7], order[11]);
  const Mesh mesh({2, 1, 3, 2}, {}, order);
  const Dims shape = GENERATE(Dims{24, 12}, Dims{7, 5}, Dims{12, 0});
  const char* placements = GENERATE("S(0), S(0), S(0), S(0)", "S(1), R, S(0), S(1)", "R, S(1), S(1), R",
                                    "P(sum), S(0), S(1), S(0)", "S(0), R, P(sum), P(sum)", "_S(0, 3), R, S(0), S(1)");
  const bool has_one_block = GENERATE(false, true);
  const Spec spec(mesh, shape, DType::Float32, parse_placements(placements));
  INFO(placements << " of " << to_string(shape) << (has_one_block ? " in blocks" : " apart"));

  World world(mesh.size());
  SlotMaps maps(world);
  const Partition* blocks = has_one_block ? world.shapes(mesh, spec.layout())->classes : world.each_alone();
  const Tensor original = counting(shape);
  const Shards shards = dealt(original, spec, maps.get(world.each_alone(), blocks));
  const int pieces = mesh.group_size(spec.layout().pending());
  const Tensor wanted = original * (pieces * (pieces + 1) / 2);

  const Whole whole = assemble(spec, shards, 5);
  CHECK(is_known_identical(whole.value, wanted));
  if (pieces > 1) CHECK(is_known_identical(whole.spread, wanted));
  CHECK(is_assembled_in(wanted, spec, shards, 5) == (pieces == 1));
  for (int64_t element = 0; element < wanted.numel(); element += 7) {
    const Tensor spoiled = wanted * 1;
    spoiled.set(element, -1);
    CHECK_FALSE(is_assembled_in(spoiled, spec, shards, 5));
  }
}

TEST_CASE("One element past its tolerance is found, wherever it is", "[checks]") {
  const Tensor wanted = full({100}, 1, DType::Float32, serial_host());
  const Tolerance tolerance{0x1p-10};
  const double wrong = GENERATE(1 + 0x1p-10 + 0x1p-23, -1.0, std::numeric_limits<double>::infinity(), std::nan(""));
  for (int64_t element = 0; element < wanted.numel(); ++element) {
    const Tensor got = full({100}, 1 + 0x1p-11, DType::Float32, serial_host());
    got.set(element, 1 + 0x1p-10);
    CHECK_FALSE(first_difference(got, wanted, tolerance));
    got.set(element, wrong);
    const std::optional<Difference> difference = first_difference(got, wanted, tolerance);
    REQUIRE(difference);
    CHECK(difference->element == Dims{element});
    CHECK(difference->count == 1);
  }
}

}  // namespace shardsim::internal
