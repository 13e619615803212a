#include "sim/judges/proofs/small_call.hpp"

#include <fmt/ranges.h>

#include <map>
#include <set>

#include "core/layout/layout.hpp"
#include "core/plan/overlap.hpp"
#include "sim/judges/rules/trial_op.hpp"

namespace shardsim::internal::rules {
namespace {

enum class Shrinking : uint8_t {
  /// Each size is as small as its shards allow.
  Least,
  /// Larger sizes stay larger, and a shard stays longer than any argument that it was longer than, such as a diagonal.
  PastArguments,
  /// As `Least`, but last dimensions stay, since a view inside the op may split them.
  KeepingFeatures,
};

Dims shape_of(const RuleInput& input) {
  Dims shape;
  for (const Size& size : input.shape) shape.push_back(size.number);
  return shape;
}

Layout layout_along(const Dims& mesh, int64_t size, Placements placements, int dim) {
  for (Placement& one : placements)
    one = one.is_shard() && one.dim == dim ? Placement::shard(0, one.split_factor) : Placement{};
  return {mesh, {size}, placements};
}

/// What a rule may turn on in the shards of one dimension: whether they are even, equal, empty, single and several.
std::array<bool, 5> kind_of_shards(const Layout& layout) {
  const int64_t size = layout.shape()[0];
  const int64_t longest = layout.largest_shape()[0];
  return {layout.is_even(), longest * count_along(layout.mesh_shape(), layout.splitting(0)) == size,
          layout.has_empty_shard(), longest > 1, longest < size};
}

class CallShrinker {
 public:
  CallShrinker(const RuleProblem& real, const Rule& rule, Shrinking shrinking)
      : real_(real), rule_(rule), shrinking_(shrinking) {
    const TrialOp trial_op(real);
    arguments_.insert(trial_op.lengths().begin(), trial_op.lengths().end());
    kept_ = arguments_;
    for (const double number : trial_op.scalars()) {
      if (number >= 2 && number <= limits::rule_elements) arguments_.insert(static_cast<int64_t>(number));
    }
    for (const RuleInput& input : real.inputs) {
      for (const Size& size : input.shape) sizes_.emplace(size.number, size.number);
      if (shrinking == Shrinking::KeepingFeatures && !input.shape.empty()) kept_.insert(input.shape.back().number);
    }
  }

  RuleProblem shrink() {
    shrink_mesh();
    int64_t last = 1;
    for (auto& [size, smaller] : sizes_) {
      constexpr int64_t tries = 1024;
      const int64_t least = shrinking_ == Shrinking::PastArguments ? std::max(last + 1, past_arguments(size)) : 2;
      for (int64_t candidate = least; candidate < std::min(smaller, least + tries) && !kept_.contains(size);
           ++candidate) {
        if (has_like_shards(size, candidate)) smaller = candidate;
      }
      last = std::max(last, smaller);
    }
    RuleProblem small = real_;
    small.meshes = {mesh_};
    for (RuleInput& input : small.inputs) {
      for (Size& size : input.shape) size.number = sizes_[size.number];
      if (!input.range || input.range->low.number > 0 || is_floating(input.dtype)) continue;
      // An index goes with the dimension that it fits most closely.
      int64_t& high = input.range->high.number;
      if (const auto indexed = sizes_.lower_bound(high); indexed != sizes_.end())
        high = std::min(high, indexed->second);
    }
    return small;
  }

 private:
  /// Visits the placements and the dimension of each that has `size`.
  void for_each_dim(int64_t size, const auto& visit) const {
    for (size_t i = 0; i < real_.inputs.size(); ++i) {
      for (int d = 0; d < std::ssize(real_.inputs[i].shape); ++d) {
        if (real_.inputs[i].shape[d].number == size) visit(rule_.inputs[i], d);
      }
    }
  }

  /// Three ranks can have a full, a short and an empty shard. A size that is kept keeps its shards too.
  void shrink_mesh() {
    constexpr int64_t most_ranks = 32;
    const Dims& real = real_.meshes[0];
    mesh_ = real;
    for (int64_t& ranks : mesh_) ranks = std::min<int64_t>(ranks, 3);
    for (int d = 0; d < mesh_.size() && product(mesh_) > most_ranks; ++d) mesh_[d] = std::min<int64_t>(mesh_[d], 2);
    for (const auto& [size, smaller] : sizes_) {
      for_each_dim(size, [&, real_size = size](const Placements& placements, int dim) {
        for (const int d : layout_along(real, real_size, placements, dim).splitting(0)) {
          if (kept_.contains(real_size) || real_size < real[d])
            mesh_[d] = std::max(mesh_[d], std::min(real[d], real_size + 1));
        }
      });
    }
  }

  int64_t past_arguments(int64_t size) const {
    const auto above = arguments_.lower_bound(size);
    if (above == arguments_.begin()) return 2;
    int64_t shards = 1;
    for_each_dim(size, [&](const Placements& placements, int dim) {
      shards = std::max<int64_t>(shards, count_along(mesh_, layout_along(mesh_, size, placements, dim).splitting(0)));
    });
    return (*std::prev(above) + 1) * shards;
  }

  bool has_like_shards(int64_t size, int64_t smaller) const {
    bool are_alike = true;
    for_each_dim(size, [&](const Placements& placements, int dim) {
      are_alike = are_alike && kind_of_shards(layout_along(real_.meshes[0], size, placements, dim)) ==
                                   kind_of_shards(layout_along(mesh_, smaller, placements, dim));
    });
    return are_alike;
  }

  const RuleProblem& real_;
  const Rule& rule_;
  Shrinking shrinking_;
  /// The numbers that the op may compare a size or a position with, and the sizes that stay.
  std::set<int64_t> arguments_;
  std::set<int64_t> kept_;
  /// What each real size becomes.
  std::map<int64_t, int64_t> sizes_;
  Dims mesh_;
};

bool is_small(const RuleProblem& call) {
  constexpr int64_t most_elements = 1 << 17;
  int64_t elements = 1;
  for (const RuleInput& input : call.inputs) elements = std::max(elements, product(shape_of(input)));
  const int64_t ranks = product(call.meshes[0]);
  return ranks <= limits::rule_ranks && elements <= most_elements / ranks;
}

}  // namespace

std::vector<SmallCall> small_calls(const RuleProblem& real, const Rule& rule) {
  if (is_small(real)) return {{real}};
  std::vector<SmallCall> calls;
  for (const Shrinking shrinking : {Shrinking::Least, Shrinking::PastArguments, Shrinking::KeepingFeatures}) {
    RuleProblem call = CallShrinker(real, rule, shrinking).shrink();
    auto same = std::ranges::find(calls, describe_sizes(call),
                                  [](const SmallCall& one) { return describe_sizes(one.problem); });
    if (same == calls.end()) same = calls.insert(same, {std::move(call), false});
    if (shrinking == Shrinking::PastArguments) same->passes_arguments = true;
  }
  return calls;
}

std::string describe_sizes(const RuleProblem& call) {
  std::vector<std::string> shapes;
  shapes.reserve(call.inputs.size());
  for (const RuleInput& input : call.inputs) shapes.push_back(to_string(shape_of(input)));
  return fmt::format("{} on a mesh of {}", fmt::join(shapes, ", "), to_string(call.meshes[0]));
}

}  // namespace shardsim::internal::rules
