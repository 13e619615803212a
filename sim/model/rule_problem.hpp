#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/ops/op.hpp"

namespace shardsim::internal::limits {
inline constexpr int rule_ranks = 1024;
inline constexpr int rule_meshes = 64;
inline constexpr int rule_operands = 64;
inline constexpr int rule_size_names = 16;
/// In one tensor of a trial, and in the pieces of one Partial.
inline constexpr int64_t rule_elements = 1 << 20;
inline constexpr int64_t rule_piece_elements = 1 << 22;
/// Rules that discovery or `complete` may have to decide for one entry.
inline constexpr int64_t rule_sweep = 250'000;
/// Values are held as doubles, which must count a range exactly.
inline constexpr int64_t rule_range = int64_t{1} << 40;
}  // namespace shardsim::internal::limits

namespace shardsim::internal::rules {

/// A number, or a name that stands for every size from 1 up.
struct Size {
  int64_t number = 0;
  /// An index in `RuleProblem::size_names`, or -1 for a number.
  int name = -1;

  bool is_named() const { return name >= 0; }
  int64_t at(const std::vector<int64_t>& sizes) const { return is_named() ? sizes[name] : number; }
};

struct RuleInput {
  /// [low, high).
  struct Range {
    Size low;
    Size high;
  };

  std::vector<Size> shape;
  DType dtype = DType::Float32;
  std::optional<Range> range;
};

/// A call of a built-in op that a kernel makes on its way.
struct InnerCall {
  std::shared_ptr<const Op> op;
  Tensors operands;
  /// Bound.
  Args args;
};

/// A call whose rules are to be decided.
struct RuleProblem {
  /// Trials read only its forward function, parameters and composition. It is never given a batch.
  std::shared_ptr<const Op> op;
  /// Bound.
  Args args;
  std::vector<RuleInput> inputs;
  std::vector<std::string> size_names;
  /// All with the same number of dimensions.
  std::vector<Dims> meshes{{2}, {3}, {4}};
  /// False for a kernel that needs data: its shapes are then found by running it.
  bool accepts_abstract = true;
  /// For a kernel that can be looked into: runs it, and lists the calls that it makes.
  std::function<std::vector<InnerCall>(Operands)> inner_calls;
  /// Whether such a kernel may add floats up, which those calls do not show.
  bool kernel_sums = false;
  /// For a kernel: a composition that is believed to do the same, from which its rules may be proved, or why there is
  /// none.
  std::shared_ptr<const Op> written_as;
  std::string not_written_because;

  bool is_made_of_calls() const { return op->composition || inner_calls; }
  /// The size called `name`, which is added if it is new.
  Size named(const std::string& name);
  /// "mean(dim=[0])", without the arguments that have their defaults.
  std::string call() const;
};

/// `args`, with float64 for every floating dtype among them, as trials and counterexamples have them.
Args widened(const Op& op, const Args& args);
/// The bound `args` that differ from the defaults of `op`.
Args stated_args(const Op& op, const Args& args);

}  // namespace shardsim::internal::rules
