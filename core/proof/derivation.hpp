#pragma once

#include <map>

#include "core/proof/passing.hpp"
#include "core/proof/reshaping.hpp"

namespace shardsim::internal::proof {

struct Premises {
  Condition condition = Condition::Always;
  /// Whether each rank is told its shape of the one output, in place of an argument.
  bool is_given_shape = false;
  /// For the rules that propagation offers. They may not rest on a size being 1, they take the pieces of an integer to
  /// add up without wrapping, and each rank is told its shape in place of an argument.
  bool is_for_propagation = false;
};

/// What stands in the way of a proof.
struct Obstacle {
  int equation;
  /// As `Conclusion::reason`.
  const char* reason;
  /// The equation's index that it is about, or -1 if it is about values.
  int index = -1;
};

/// Works out the standing of every tensor of a formula, from that of its operands.
///
/// A mesh is taken one dimension at a time. What is derived for one holds at any sizes, so it holds for the smaller
/// calls that the earlier ones have left, and the rule on the whole mesh follows by induction.
class Derivation {
 public:
  /// The first two must outlive it.
  Derivation(const formula::Formula& formula, const FormulaBounds& bounds, Premises premises)
      : formula_(formula), bounds_(bounds), premises_(premises), shared_before_(formula.equations.size()) {}

  /// Takes the next mesh dimension. `outputs` may be empty, and are read only for the shapes that they give. There is
  /// an obstacle if a rank's call may be refused, or may give a shape that cannot be told.
  std::optional<Obstacle> follow(const Placements& inputs, const Placements& outputs);
  /// What keeps the last mesh dimension from giving `placement` of an output.
  std::optional<Obstacle> check(size_t output, const Placement& placement) const;

  /// By equation, for the last mesh dimension.
  const std::vector<Standing>& standings() const { return standings_; }

 private:
  std::optional<Sharing> sharing_of(const Placement& placement, int equation) const;
  std::optional<Obstacle> align(int id, std::optional<Sharing>& shared) const;
  std::optional<Obstacle> follow_reshape(int id, const Placements& inputs, const Placements& outputs);
  std::optional<Obstacle> find_refusal(int id) const;
  void conclude(int id);
  bool is_exact_total(int id) const;
  Conclusion conclude_map(int id) const;
  Conclusion conclude_fold(int id) const;
  Conclusion conclude_move(int id) const;
  Source source(const formula::Read& read) const {
    return {standings_[read.source].relation, bounds_.elements[read.source]};
  }
  bool is_given_shape(int id) const { return premises_.is_given_shape && id == formula_.outputs[0]; }

  const formula::Formula& formula_;
  const FormulaBounds& bounds_;
  Premises premises_;
  std::vector<Standing> standings_;
  /// For each equation, the indices that earlier mesh dimensions have shared out, one bit each.
  std::vector<uint32_t> shared_before_;
  bool has_shared_before_ = false;
  std::map<int, Reshaping> reshapings_;
  LocalSizes local_sizes_;
};

}  // namespace shardsim::internal::proof
