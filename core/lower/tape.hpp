#pragma once

#include <map>
#include <unordered_map>

#include "core/exec/code.hpp"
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
    Value sharded;
    Local truth;
  };

  explicit TrueGradients(World& world) : code(world) {}

  Code code;
  std::vector<Saved> saved;
  std::vector<Leaf> leaves;
  /// Each copy of the loss's mesh has a loss, and the gradients are those of their sum.
  int loss_copies = 1;
};

/// What the two sweeps share: the gradients that have reached each value so far.
class Sweep {
 public:
  Sweep(Code& code, Ranks ranks) : code(code), ranks(ranks) {}

  bool has(const Value& value) const { return reached_.contains(value.get()); }

  Code& code;
  /// The ranks that run this backward.
  Ranks ranks;
  /// For each end of a message that has been passed, by its Post and rank: whether a gradient goes back along it.
  std::map<std::pair<int, int>, bool> returns;

 protected:
  /// `gradient`, with zeros on those ranks of `value` that the current step left out.
  Local on_all_ranks(const Value& value, const Local& gradient,
                     const std::function<std::shared_ptr<const Shapes>()>& shapes);

  /// Placed gradients that could be added only by communicating are kept apart until they are needed.
  std::unordered_map<const ValueData*, Values> reached_;
};

class ShardedSweep : public Sweep {
 public:
  ShardedSweep(Lowering& lowering, Ranks ranks);

  void add(const Value& value, const Local& gradient, std::optional<Spec> spec = {});
  /// Adds `to`'s gradients to `from`, placed as they are.
  void pass(const Value& to, const Value& from);
  bool is_pending_on(const Value& value, int mesh_dim) const;
  /// The total, brought to `spec` if the value is placed; null if nothing has reached it.
  Local total(const Value& value, const std::optional<Spec>& spec = {});

  Lowering& lowering;

 private:
  Local moved(const Value& gradient, const Spec& spec);
};

class TrueSweep : public Sweep {
 public:
  TrueSweep(TrueGradients& result, Ranks ranks) : Sweep(result.code, ranks), result_(result) {}

  void add(const Value& value, const Local& gradient);
  /// Null if nothing has reached it.
  Local total(const Value& value) const { return has(value) ? reached_.at(value.get())[0]->local : nullptr; }
  /// The value itself, for a gradient function to read.
  Local saved(const Value& value);
  /// The shapes that this sweep holds the value in.
  std::shared_ptr<const Shapes> shapes_of(const Value& value) const;

 private:
  TrueGradients& result_;
  std::unordered_map<const ValueData*, Local> copies_;
};

/// One differentiable step. Either function may be empty, where another node stands for it in that sweep.
struct TapeNode {
  /// It runs if a gradient has reached any of these, or always if there are none.
  Values outputs;
  std::function<void(ShardedSweep&)> sharded;
  std::function<void(TrueSweep&)> truth;
  Ranks ranks;
};

/// Where the gradient of a tensor so placed belongs: the same, with `R` for each Partial.
Spec gradient_spec(const Spec& spec);

}  // namespace shardsim::internal
