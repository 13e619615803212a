#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/formula/formula.hpp"
#include "core/layout/placement.hpp"
#include "core/ops/args.hpp"
#include "core/tensor/tensor.hpp"

namespace shardsim::internal {

using Operands = std::span<const Tensor>;
using formula::Expr;
using formula::Exprs;

/// One argument of an op that is not a tensor.
struct Param {
  enum class Type : uint8_t { Integer, Integers, IntegerOrIntegers, Number, Flag, Word, DType, Text };

  std::string name;
  Type type;
  /// Empty if the argument is required; None if it may be left out and has no default.
  std::optional<ArgValue> fallback;
  /// The values that a Word may take, or that may stand in place of Integers.
  std::vector<std::string> choices;
  /// Other names that PyTorch gives it.
  std::vector<std::string> aliases;

  /// ATen numbers a loss's reductions.
  bool has_numbered_choices() const { return name == "reduction"; }
};

/// What a gradient function is given. All tensors are local, and may be batched or abstract.
struct GradientCall {
  Operands inputs;
  Operands outputs;
  /// One for each output; undefined where nothing flowed back, but never all undefined.
  Operands output_grads;
  const Args& args;
  /// Which inputs need a gradient. Only floating inputs ever do.
  const std::vector<bool>& wanted;
};

/// A sharding rule for one mesh dimension. An `S(d)` in it must stay right when that dimension is split again by
/// another mesh dimension or is strided, so all the dimensions that it shards have the same size.
struct AxisRule {
  Placements inputs;
  Placements outputs;
  /// What the shards of those dimensions must be like.
  Condition needs = Condition::Always;
};

/// The whole shapes and dtypes of a call, as abstract tensors.
struct RuleCall {
  Operands inputs;
  Operands outputs;
  const Args& args;
};

/// What an op's formula is written from.
struct FormulaCall {
  const Exprs& inputs;
  const Args& args;
  /// How many outputs the call has, which for `split` depends on a size.
  size_t outputs;
};

/// Lets an op be written in terms of other ops on placed tensors. Each call is propagated and differentiated like a
/// user's step, so a Partial result is reduced when the next op needs it.
class Composer {
 public:
  /// A placed tensor, valid for this composer alone.
  struct Handle {
    int id;
  };
  using Handles = std::vector<Handle>;

  virtual ~Composer() = default;
  /// Calls a built-in op, internal ones included.
  virtual Handles call_all(std::string_view op, const Handles& inputs, const Args& args) = 0;
  virtual Dims shape(Handle value) const = 0;
  virtual DType dtype(Handle value) const = 0;
  /// Whether more than one rank splits `dim`.
  virtual bool is_sharded(Handle value, int dim) const = 0;
  /// 0, 1, ... along `dim` of `like`, as a 1-D Int64 tensor that is split exactly as that dimension is.
  virtual Handle positions(Handle like, int dim) = 0;
  /// The same value with every Partial all-reduced, and its shards left alone.
  virtual Handle reduced(Handle value) = 0;

  Handle call(std::string_view op, const Handles& inputs, const Args& args = {}) {
    return call_all(op, inputs, args).front();
  }
};

/// The call that stands for an op where a user names only the op.
struct DefaultCall {
  /// Such as "m,k". Empty for a matrix in place of each required operand.
  std::vector<std::string> inputs;
  /// Such as "dim=1".
  std::vector<std::string> args;
};

class Composition;

/// The random numbers that an op takes as its last operand. `Kept` is true with probability 1 - p.
enum class Draw : uint8_t { None, Kept, Uniform, Normal };

/// Everything that the engine knows of an op. Functions throw Refusal for a call that PyTorch refuses.
struct Op {
  std::string name;
  /// The names of the tensor operands, in ATen's order. One repeats if `most_operands` is larger.
  std::vector<std::string> operands;
  /// How many operands follow the one that repeats.
  int operands_after_repeat = 0;
  int least_operands = 1;
  int most_operands = 1;
  std::vector<Param> params;

  /// Works on batched and on abstract tensors, on any device.
  std::function<Tensors(Operands, const Args&)> forward;

  /// One tensor for each input, of its shape and dtype; undefined where it is not wanted or is zero. It is linear in
  /// the output gradients. Empty for an op that gradients do not pass (`detach`, comparisons).
  std::function<Tensors(const GradientCall&)> gradient;

  /// Adds the op's equations to the formula of its inputs, for a call that `forward` accepts, and gives its outputs.
  /// Empty for a user's kernel.
  std::function<Exprs(const FormulaCall&)> formula;

  /// The rules besides all-`R`, best first: a tie in cost goes to the earlier. Empty if there are none.
  std::function<std::vector<AxisRule>(const RuleCall&)> rules;

  /// Tried when no rule fits the operands without communication: a way to compute the op that reduces small
  /// Partials and gathers nothing. Returns nothing, having made no call, where it has no better way.
  std::function<std::optional<Composer::Handles>(Composer&, const Composer::Handles& inputs, const Args&)> decompose;

  /// For an op with one input and one output whose rules leave `P(max)`, `P(min)` or `P(norm)` from a shard: the
  /// input's gradient, which no rank can work out from its own piece. Without it, a rule with such a Partial is used
  /// only where no gradient is needed.
  std::function<Composer::Handle(Composer&, Composer::Handle input, Composer::Handle output,
                                 Composer::Handle output_grad, const Args&)>
      placed_gradient;

  /// How many terms are added up for one output element, which the tolerance grows with. Empty means 1.
  std::function<int64_t(const RuleCall&)> reduction_length;

  /// The argument that each rank is given as its local output shape (`view`, `reshape`, `expand`).
  std::string local_shape_param;
  /// Set for an op that only gives the same row-major elements another shape. Propagation works out its shards from
  /// the two shapes, and ranks run `reshape` in its place, so it needs no `rules`.
  bool only_reshapes = false;
  bool pointwise = false;
  /// Set where `forward` may give a view, but PyTorch takes new memory.
  bool always_copies = false;
  /// A step that leaves that operand out has it drawn, so the op itself is a plain function.
  Draw draw = Draw::None;
  /// Set for a user's op that is made of other ops.
  std::shared_ptr<const Composition> composition;
  DefaultCall default_call;

  bool draws_for(size_t operand_count) const { return draw != Draw::None && operand_count == 1; }
  /// Checks the operand count and the arguments' names and types, resolves aliases, and fills in defaults.
  Args bind(const Args& given, int operand_count) const;
};

/// `args`, as a rank whose output has `shape` is given them.
Args local_args(const Op& op, Args args, const Dims& shape);

}  // namespace shardsim::internal
