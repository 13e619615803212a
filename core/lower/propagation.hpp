#pragma once

#include <unordered_map>

#include "core/exec/code.hpp"
#include "core/lower/candidates.hpp"
#include "core/plan/plan.hpp"

namespace shardsim::internal {

/// How a placed call is run: where its operands must be, what each rank does, and where that leaves the outputs.
struct RuleChoice {
  std::vector<Spec> inputs;
  std::vector<Spec> outputs;
  std::vector<std::shared_ptr<const Shapes>> output_shapes;
  std::vector<int> sharing;
  /// What ranks run, which for a reshaping op is `reshape`.
  const Op* op;
  Args args;
  std::shared_ptr<const Kernel> kernel;
  /// Whether the operands get there with no communication.
  bool is_free = true;
};

/// Chooses rules and plans, and remembers them.
class Propagation {
 public:
  explicit Propagation(World& world) : world_(world) {}

  /// The cheapest rule: fewest bytes, then fewest calls, then fewest placements changed.
  std::shared_ptr<const RuleChoice> decide(const PlacedCall& call);
  /// Throws ShapeMismatch if the ranks' results would not have the shapes that the rule claims.
  std::shared_ptr<const RuleChoice> force(const PlacedCall& call, const Rule& rule);
  const Plan& plan(const Spec& from, const Spec& to);
  std::shared_ptr<const Overlap> overlap(const Spec& from, const Spec& to);

 private:
  struct Hash {
    size_t operator()(const PlacedCall& call) const;
    size_t operator()(const std::pair<Spec, Spec>& move) const { return mix(move.first.hash(), move.second.hash()); }
  };
  struct SameCall {
    bool operator()(const PlacedCall& a, const PlacedCall& b) const;
  };

  std::shared_ptr<RuleChoice> settle(const PlacedCall& call, const Tensors& outputs, const Rule& rule, bool is_forced);

  World& world_;
  /// The key is the whole call, so it holds all that any rule can read.
  std::unordered_map<PlacedCall, std::shared_ptr<const RuleChoice>, Hash, SameCall> choices_;
  std::unordered_map<std::pair<Spec, Spec>, Plan, Hash> plans_;
  std::unordered_map<std::pair<Spec, Spec>, std::shared_ptr<const Overlap>, Hash> overlaps_;
};

}  // namespace shardsim::internal
