#include "sim/judges/proofs/small_call.hpp"

#include <map>
#include <set>

#include "core/layout/layout.hpp"
#include "sim/judges/rules/trial_op.hpp"

namespace shardsim::internal::rules {
namespace {

/// Three ranks can have a full, a short and an empty shard.
Dims small_mesh(const Dims& real) {
  constexpr int64_t most_ranks = 32;
  Dims mesh = real;
  for (int64_t& size : mesh) size = std::min<int64_t>(size, 3);
  for (int d = 0; d < mesh.size() && product(mesh) > most_ranks; ++d) mesh[d] = std::min<int64_t>(mesh[d], 2);
  return mesh;
}

/// What a rule may turn on in the shards of one dimension: whether they are even, and whether the longest and the
/// shortest have no, one or more elements.
std::tuple<bool, bool, bool> kind_of_shards(const Dims& mesh, int64_t size, Placements placements, int dim) {
  for (Placement& one : placements)
    one = one.is_shard() && one.dim == dim ? Placement::shard(0, one.split_factor) : Placement{};
  const Layout layout(mesh, {size}, placements);
  return {layout.is_even(), layout.has_empty_shard(), layout.largest_shape()[0] > 1};
}

bool has_like_shards(const RuleProblem& real, const Rule& rule, int64_t size, const Dims& mesh, int64_t smaller) {
  for (size_t i = 0; i < real.inputs.size(); ++i) {
    for (int d = 0; d < std::ssize(real.inputs[i].shape); ++d) {
      if (real.inputs[i].shape[d].number == size &&
          kind_of_shards(real.meshes[0], size, rule.inputs[i], d) != kind_of_shards(mesh, smaller, rule.inputs[i], d)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

RuleProblem small_call(const RuleProblem& real, const Rule& rule) {
  RuleProblem small = real;
  const Dims& mesh = small.meshes[0] = small_mesh(real.meshes[0]);
  const TrialOp trial_op(real);
  const std::set<int64_t> arguments(trial_op.lengths().begin(), trial_op.lengths().end());
  std::map<int64_t, int64_t> sizes;
  for (const RuleInput& input : real.inputs) {
    for (const Size& size : input.shape) sizes.emplace(size.number, size.number);
  }
  int64_t last = 1;
  for (auto& [size, smaller] : sizes) {
    const auto above = arguments.lower_bound(size);
    if (above != arguments.begin()) last = std::max(last, *std::prev(above));
    constexpr int64_t tries = 256;
    for (int64_t candidate = last + 1; candidate < std::min(smaller, last + tries) && !arguments.contains(size);
         ++candidate) {
      if (has_like_shards(real, rule, size, mesh, candidate)) smaller = candidate;
    }
    last = std::max(last, smaller);
  }
  for (RuleInput& input : small.inputs) {
    for (Size& size : input.shape) size.number = sizes[size.number];
    // An index goes with the dimension that it fits most closely.
    const auto indexed =
        input.range && input.range->low.number <= 0 ? sizes.lower_bound(input.range->high.number) : sizes.end();
    if (indexed != sizes.end()) input.range->high.number = std::min(input.range->high.number, indexed->second);
  }
  return small;
}

}  // namespace shardsim::internal::rules
