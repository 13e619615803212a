#include "core/plan/plan.hpp"

#include "core/tensor/host_device.hpp"
#include "sim/judges/moves/move_runner.hpp"
#include "tests/support/catch.hpp"

using namespace shardsim::internal;

namespace {

/// Several owners in one process, so that data must go through `exchange`.
class SplitHost final : public Backend {
 public:
  explicit SplitHost(int owners) : owners_(owners) {}

  std::string name() const override { return "split host"; }
  int owner_count() const override { return owners_; }
  Device* device(int /*owner*/) override { return serial_host(); }
  Device* host() override { return serial_host(); }
  void exchange(std::span<const Transfer> transfers, std::string_view /*what*/) override {
    for (const Transfer& transfer : transfers) {
      are_sound = are_sound && transfer.from != transfer.to && transfer.source.is_contiguous();
      copy_into(transfer.target, transfer.source);
      ++carried;
    }
  }

  int carried = 0;
  bool are_sound = true;

 private:
  int owners_;
};

Mesh random_mesh(Random& random) {
  Dims shape;
  for (int64_t dims = random.between(1, 4); dims > 0; --dims) {
    shape.push_back(random.between(1, product(shape) > 8 ? 2 : 4));
  }
  std::vector<int> ranks;
  for (int rank = 0; rank < product(shape); ++rank) ranks.insert(ranks.begin() + random.between(0, rank), rank);
  const Mesh mesh(shape, {}, ranks);
  return shape.size() > 1 && random.one_in(5) ? mesh.slice({mesh.names().begin() + 1, mesh.names().end()}) : mesh;
}

Placements random_partials(Random& random, DType dtype) {
  std::vector<std::string> families{"P(sum)", "P(max)", "P(min)", "P(product)", "P(masked), P(sum)"};
  if (is_floating(dtype))
    families.insert(families.end(), {"P(avg)", "P(sum), P(avg)", "P(norm, 2)", "P(norm, 3)", "P(norm, 0)",
                                     "P(norm, -1)", "P(norm, inf)", "P(norm, -inf)"});
  return parse_placements(random.pick(families));
}

Spec random_spec(Random& random, const Mesh& mesh, const Dims& shape, DType dtype) {
  const Placements partials = random_partials(random, dtype);
  const bool has_partials = random.one_in(2);
  Placements placements(mesh.ndim());
  for (Placement& placement : placements) {
    if (has_partials && random.one_in(2)) {
      placement = random.pick(partials);
    } else if (!shape.empty() && !random.one_in(3)) {
      placement =
          Placement::shard(static_cast<int>(random.below(shape.size())), random.one_in(4) ? random.between(2, 3) : 1);
    }
  }
  return {mesh, shape, dtype, placements};
}

void check_random_moves(uint64_t seed, int count, Backend& backend, bool share_slots) {
  const std::vector dtypes{DType::Float32, DType::Float32, DType::Float64, DType::BFloat16,
                           DType::Float16, DType::Int64,   DType::Int32,   DType::Bool};
  Random random(seed);
  for (int trial = 0; trial < count; ++trial) {
    const Mesh mesh = random_mesh(random);
    Dims shape;
    for (int64_t dims = random.between(0, 3); dims > 0; --dims) shape.push_back(random.between(0, 12));
    const DType dtype = random.pick(dtypes);
    const Spec from = random_spec(random, mesh, shape, dtype);
    const Spec to = random_spec(random, mesh, shape, dtype);
    INFO("trial " << trial << ": " << name_of(dtype) << to_string(shape) << " on " << to_string(mesh.shape())
                  << " from " << to_string(from.placements()) << " to " << to_string(to.placements()));
    MoveRunner runner(mesh.world_size(), backend, {.seed = random.bits(), .share_slots = share_slots});
    const auto [result, failures] = runner.run(from, to, {});
    CHECK((failures.empty() ? "" : failures[0].message) == "");
    CHECK(result.checked);
    CHECK(result.bytes >= result.lower_bound.value_or(0));
  }
}

Plan plan_of(const Dims& mesh_shape, const Dims& shape, const char* from, const char* to) {
  return make_plan(Layout(mesh_shape, shape, parse_placements(from)), Layout(mesh_shape, shape, parse_placements(to)));
}

std::string steps_of(const Dims& mesh_shape, const char* from, const char* to) {
  std::string text;
  for (const PlanStep& step : plan_of(mesh_shape, {16, 16}, from, to).steps) {
    text += (text.empty() ? "" : " ") + std::string(name_of(step.kind));
  }
  return text;
}

}  // namespace

TEST_CASE("a plan between random layouts puts every element where it belongs") {
  HostBackend backend(serial_host());
  check_random_moves(1, 4000, backend, true);
  check_random_moves(2, 1000, backend, false);
}

TEST_CASE("plans hold when ranks lie on several owners") {
  const int owners = GENERATE(2, 3, 64);
  SplitHost backend(owners);
  check_random_moves(owners, 500, backend, true);
  CHECK(backend.carried > 0);
  CHECK(backend.are_sound);
}

TEST_CASE("with no Partial, a plan passes through no third layout that a rank would have to hold") {
  Random random(7);
  for (int trial = 0; trial < 4000; ++trial) {
    const Mesh mesh = random_mesh(random);
    const Dims shape{random.between(1, 12), random.between(1, 12)};
    const Layout from = random_spec(random, mesh, shape, DType::Float32).layout();
    const Layout to = random_spec(random, mesh, shape, DType::Float32).layout();
    if (!from.pending().empty() || !to.pending().empty()) continue;
    INFO(to_string(shape) << " on " << to_string(mesh.shape()) << " from " << to_string(from) << " to "
                          << to_string(to));
    CHECK(make_plan(from, to).steps.size() <= 1);
  }
}

TEST_CASE("the usual moves are one named collective") {
  CHECK(steps_of({4}, "S(0)", "S(0)").empty());
  CHECK(steps_of({4}, "R", "S(1)") == "chunk");
  CHECK(steps_of({4}, "S(0)", "R") == "all_gather");
  CHECK(steps_of({4}, "S(0)", "S(1)") == "all_to_all");
  CHECK(steps_of({4}, "P(sum)", "R") == "all_reduce");
  CHECK(steps_of({4}, "P(max)", "S(0)") == "reduce_scatter");
  CHECK(steps_of({2, 2}, "S(0), S(0)", "R, R") == "all_gather");
  CHECK(steps_of({2, 2}, "S(0), S(1)", "S(1), S(0)") == "permute_ranks");
}

TEST_CASE("a slice comes before a gather") {
  CHECK(plan_of({2, 4}, {16, 16}, "S(0), R", "R, S(1)").elements() == 8 * 4);
}
