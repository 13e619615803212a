#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/exec/code.hpp"
#include "core/lower/propagation.hpp"
#include "core/lower/recomputation.hpp"
#include "core/lower/value.hpp"

// A program is differentiated twice. The *sharded* sweep does what a cluster would, believing every `grad_placements`
// and `backward` that it is told. The *true* sweep holds each placed tensor whole and uses each step's real adjoint.
// The gradient of a placed tensor is always that of its whole value, however it is placed.
namespace shardsim::internal {

class Lowering;

/// Code for the true gradients. It runs on the host, from values that the sharded run has computed.
struct TrueGradients {
  struct Saved {
    Value value;
    /// To be filled with the value: whole on every rank if it is placed.
    Local copy;
  };
  struct Leaf {
    /// The sharded run's gradient; or where there is none, the tensor itself.
    Value sharded;
    Local truth;
    /// Otherwise `truth` is zeros.
    bool is_reached = true;
  };

  explicit TrueGradients(World& world) : code(world) {}

  Code code;
  std::vector<Saved> saved;
  std::vector<Leaf> leaves;
  /// Each copy of the loss's mesh has a loss, and the gradients are those of their sum.
  int loss_copies = 1;
  const Partition* ranks_by_loss = nullptr;
  /// Whether an expectation asks for them, and not a backward.
  bool are_expected = false;
};

/// What the two sweeps share: the gradients that have reached each value so far.
class Sweep {
 public:
  Sweep(Code& code, Ranks ranks) : code(code), ranks(ranks) {}
  virtual ~Sweep() = default;

  bool has(const Value& value) const { return reached_.contains(value.get()); }
  /// Of the current ranks. The sharded sweep needs `spec` for a placed value.
  void add(const Value& value, const Local& gradient, const std::optional<Spec>& spec = {});

  Code& code;
  /// The ranks that run this backward.
  Ranks ranks;
  /// For each end of a message that has been passed, by its Post and rank: whether a gradient goes back along it.
  std::map<std::pair<int, int>, bool> returns;
  /// Since the last node ran: the values that a first gradient has reached, and the Posts that one is going back to.
  std::vector<const ValueData*> newly_reached;
  std::vector<int> newly_owed;
  /// The recomputed block that the current node's step is in, or null.
  const Transcript* block = nullptr;

 protected:
  /// All that has reached it, with what was put aside.
  const Values& gradients_of(const Value& value);

 private:
  /// Gradients that each come from a small part of a value's ranks, and no two from the same one. Filling each out
  /// with zeros would cost every rank a step, so they are put aside and joined first.
  struct Scraps {
    std::vector<std::pair<Ranks, Local>> parts;
    std::unordered_set<int> ranks;
    std::optional<Spec> spec;
  };

  /// Adds a gradient that all the value's ranks have to its others.
  virtual void accumulate(const Value& value, Values& gradients, const Local& gradient,
                          const std::optional<Spec>& spec) = 0;
  virtual std::shared_ptr<const Shapes> gradient_shapes(const Value& value, const std::optional<Spec>& spec) const = 0;

  /// With zeros on those ranks of `value` that `parts` leave out.
  void add_filled_out(const Value& value, std::vector<std::pair<Ranks, Local>> parts, const std::optional<Spec>& spec);
  void add_scraps(const Value& value);

  /// Placed gradients that could be added only by communicating are kept apart until they are needed.
  std::unordered_map<const ValueData*, Values> reached_;
  std::unordered_map<const ValueData*, Scraps> scraps_;
};

class ShardedSweep final : public Sweep {
 public:
  ShardedSweep(Lowering& lowering, Code& code, Propagation& propagation)
      : Sweep(code, code.ranks), lowering(lowering), propagation(propagation), recomputation(code, code.ranks) {}

  /// Adds `to`'s gradients to `from`, placed as they are.
  void pass(const Value& to, const Value& from);
  bool is_pending_on(const Value& value, int mesh_dim);
  /// The total, brought to `spec` if the value is placed; null if nothing has reached it.
  Local total(const Value& value, const std::optional<Spec>& spec = {});

  Lowering& lowering;
  Propagation& propagation;
  Recomputation recomputation;
  /// The results of `leaf` steps that it has come to, last first.
  Values local_leaves;

 private:
  void accumulate(const Value& value, Values& gradients, const Local& gradient,
                  const std::optional<Spec>& spec) override;
  std::shared_ptr<const Shapes> gradient_shapes(const Value& value, const std::optional<Spec>& spec) const override;
  Local moved(const Value& gradient, const Spec& spec);
};

class TrueSweep final : public Sweep {
 public:
  TrueSweep(TrueGradients& result, Ranks ranks) : Sweep(result.code, ranks), result_(result) {}

  /// Null if nothing has reached it.
  Local total(const Value& value) { return has(value) ? gradients_of(value)[0]->local : nullptr; }
  /// The value itself, for a gradient function to read.
  Local saved(const Value& value);
  /// The shapes that this sweep holds the value in.
  std::shared_ptr<const Shapes> shapes_of(const Value& value) const;

  /// Whether it goes on past a `leaf` step, where any backward stops.
  bool passes_leaves() const { return result_.are_expected; }

 private:
  void accumulate(const Value& value, Values& gradients, const Local& gradient,
                  const std::optional<Spec>& spec) override;
  std::shared_ptr<const Shapes> gradient_shapes(const Value& value, const std::optional<Spec>& spec) const override;

  TrueGradients& result_;
  std::unordered_map<const ValueData*, Local> copies_;
};

/// Where the gradient of a tensor so placed belongs: the same, with `R` for each Partial.
Spec gradient_spec(const Spec& spec);

}  // namespace shardsim::internal
