#pragma once

#include <set>

#include "core/lower/history.hpp"
#include "core/lower/op_gradient.hpp"
#include "core/lower/propagation.hpp"
#include "core/lower/rank_collective.hpp"

namespace shardsim::internal {

/// Is told of each result that can be checked, just after the code that computes it.
class Observer {
 public:
  virtual ~Observer() = default;
  /// The inputs are as the op got them, after any redistribution.
  virtual void computed(const Recorded& call, bool rule_was_forced) = 0;
  /// `bytes` is the most that a rank sends or receives.
  virtual void moved(const Value& from, const Value& to, double bytes) = 0;
  /// Placements that the user has declared of per-rank data.
  virtual void declared(const Value& value) = 0;
  virtual void differentiated(std::shared_ptr<TrueGradients> gradients) = 0;
  /// A backward has come to a received value whose gradient its sender needs, and will not get.
  virtual void dropped_gradient(const std::string& name, int receiver, int sender) = 0;
  /// Random numbers that differ between ranks have been drawn for a per-rank tensor.
  virtual void drew_by_rank() = 0;
};

/// A rank cannot tell from a receive alone whether what arrives carries a gradient, so it has to be told.
enum class Recording : uint8_t { Nothing, Ops, OpsAndReceives };

/// A send or receive that has been posted and not yet waited for.
struct Pending {
  std::shared_ptr<Message> message;
  /// Null for a receive, and for a send of which only the shape is known.
  Value sent;
};

struct LeafGradient {
  Value leaf;
  Value gradient;
};

/// Turns the steps of a program into instructions, on the code's current ranks. It needs no data, so a whole program
/// can be lowered, and its order checked, before any moves. Methods throw Refusal for bad input and ShapeMismatch for a
/// fault.
class Lowering {
 public:
  /// Without an observer, nothing is checked.
  Lowering(Code& code, Observer* observer) : code_(code), propagation_(code.world), observer_(observer) {}

  /// Which of the steps that follow a backward will be able to pass. At first, it is `Ops`.
  void set_recording(Recording recording) { recording_ = recording; }

  /// `varies` tells apart the ranks that the source gives different shards.
  Value load(const Spec& spec, const Partition* varies, Kernel::Load load);
  /// A per-rank tensor of random numbers, of the shapes that `like` has.
  Value draw_like(const Value& like, DType dtype, const Partition* varies, Kernel::Load load);
  /// The same data with no history.
  static Value leaf(const Value& value, bool requires_grad);
  /// One tensor from several that different ranks have.
  Value unite(const std::vector<std::pair<Ranks, Value>>& parts);

  /// `args` are bound. The operands are all placed, or all per-rank.
  Values call(const Op& op, const Values& inputs, const Args& args, const Rule* forced = nullptr);
  Value redistribute(const Value& value, const Placements& placements);
  /// To another mesh. The current ranks must include those of both, and the result is on the target's.
  Value hand_over(const Value& value, const Mesh& mesh, const Placements& placements);
  /// Gathers them in one collective. They are on one mesh, and sharded along all of `mesh_dims`.
  Values unshard(const Values& values, const MeshDims& mesh_dims, const std::string& tag);
  /// Has the backward gather the units of these results of `unshard` again, so that they need not be kept until then.
  void reshard(const Values& values);

  Value to_local(const Value& value, const std::optional<Placements>& grad_placements);
  Value from_local(const Value& value, const Mesh& mesh, const Placements& placements, const std::optional<Dims>& shape,
                   const std::optional<Placements>& grad_placements);

  /// For a barrier, `value` and the result are null.
  Value collective(RankCollective call, const Value& value, BackwardAs backward);
  Value identity(const Value& value, const Groups* groups, BackwardAs backward);
  Value coordinate(const Groups* groups);
  /// Where nothing is `sent`, as in a receive, `message` has its dtype, shapes and name already.
  Pending post(Message message, const Value& sent);
  /// Gives what was received, or sent.
  Value wait(const Pending& pending);

  /// A per-rank copy, at which a backward stops.
  Value local_leaf(const Value& value);
  /// The gradients of the placed `leaves`, in order and placed as `gradient_spec` says, and then of the local leaves
  /// that it reaches. From a per-rank `output` nothing is checked, and placed leaves that it does not reach are left
  /// out, as they are from any output if their mesh has other ranks. `output_grad` may be null for a scalar.
  std::vector<LeafGradient> backward(const Value& output, const Value& output_grad, const Values& leaves);
  /// `gradient`, added to what a leaf has `so_far`.
  Value accumulated(const Value& so_far, const Value& gradient);
  /// Code for the derivatives of a placed scalar by `leaves`, through local leaves too, on all ranks.
  std::shared_ptr<TrueGradients> true_derivatives(const Value& loss, const Values& leaves);

  /// A backward runs the steps between these two calls again, so that their values need not be kept for it.
  void begin_recomputed() { code_.transcript = std::make_shared<Transcript>(); }
  void end_recomputed() { code_.transcript = nullptr; }
  /// Lets go of all that a backward could need.
  void clear_history() {
    history_ = {};
    unsharded_.clear();
    unreturned_.clear();
  }
  /// The gradient of a call's one input, from its op's `placed_gradient`.
  Value composed_gradient(const Recorded& call, const Local& output_grad, const Spec& spec);

 private:
  friend class PlacedComposer;

  struct Unit {
    Values outputs;
    std::function<Locals()> gather;
    /// The number of its first node in the history.
    size_t first_node;
  };

  Value make(Local local, std::optional<Spec> spec, bool requires_grad, std::string name = {}) const;
  void record(Values inputs, Values outputs, std::function<void(ShardedSweep&)> sharded,
              std::function<void(TrueSweep&)> truth);
  bool records() const { return recording_ != Recording::Nothing; }
  /// The observer, unless this is the inside of an op, which is checked as a whole.
  Observer* observer() const { return depth_ == 0 ? observer_ : nullptr; }

  Values call_per_rank(const Op& op, const Values& inputs, const Args& args);
  Values call_composition(const Op& op, const Values& inputs);
  Values call_placed(const Op& op, const Values& inputs, const Args& args, const Rule* forced);
  std::optional<Values> call_decomposed(const Op& op, const Values& inputs, const Args& args);
  Values on_one_mesh(const Op& op, Values inputs);
  Value checked_output_grad(const Value& output, const Value& output_grad);
  std::shared_ptr<TrueGradients> sweep_truly(const Value& output, const Value& output_grad, const Values& leaves,
                                             bool are_expected);
  void note_dropped_gradients(const ShardedSweep& sweep, const Message& receive);
  Value reduced(const Value& value);
  Value move(const Value& value, const Spec& spec);

  Code& code_;
  Propagation propagation_;
  Observer* observer_;
  Recording recording_ = Recording::Ops;
  int depth_ = 0;
  History history_;
  std::vector<Unit> unsharded_;
  /// The receives, by Post and rank, that a backward came to before their sends were written.
  std::set<std::pair<int, int>> unreturned_;
};

}  // namespace shardsim::internal
