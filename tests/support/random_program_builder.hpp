#pragma once

#include <optional>

#include "core/base/random.hpp"
#include "core/ops/op.hpp"
#include "tests/support/json_text.hpp"

// Draws are made in statements or braced lists, whose order is fixed, so a seed means the same to every compiler.
namespace shardsim::internal::generated {

/// A placed tensor of the program, and what one device would make of it.
struct Variable {
  std::string name;
  Tensor value;
  bool requires_grad = false;

  const Dims& shape() const { return value.shape(); }
  DType dtype() const { return value.dtype(); }
};
using Variables = std::vector<Variable>;

struct OpCall {
  std::string op;
  Variables inputs;
  JsonMembers args;
};

struct LeafOptions {
  /// Keeps the values in [0, bound).
  std::optional<int64_t> bound;
  std::optional<Placements> placements;
  /// No ties or zeros, and a gradient, so that a fault cannot hide.
  bool shows_faults = false;
  /// The size of a float's values. Otherwise it is most often the program's usual one.
  std::optional<double> scale;
  bool is_frozen = false;
};

std::string placements_json(const Placements& placements);
bool is_finite(const Tensor& x);

/// Writes a scenario step by step.
class Builder {
 public:
  /// The first mesh dimension has at least `least_ranks`.
  Builder(uint64_t seed, int64_t least_ranks);

  int64_t size();
  Dims shape(int64_t least_dims, int64_t most_dims);
  DType float_dtype();
  /// A power of ten, within what `dtype` can square and add up.
  double scale(DType dtype);
  Placements placements(int ndim, DType dtype, bool allows_partials);

  Variable leaf(const Dims& shape, DType dtype, const LeafOptions& options = {});
  Variable given(const Tensor& values, const Placements& placed, bool requires_grad = false);
  /// An earlier tensor like this, or a new one.
  Variable operand(const Dims& shape, DType dtype);
  /// Most often a recent result.
  Variable any(int least_dims, bool is_float);

  /// Adds the step, unless one device refuses it or its results are NaN or near overflow; then it throws Refusal.
  Variables call(const OpCall& call);
  /// What `call` would give, with no step added.
  Variables evaluate(const OpCall& call);
  Variable redistribute(const Variable& x, const Placements& placements);
  /// Adds a step with one output, and gives its name.
  std::string step(std::string_view op, const std::vector<std::string>& inputs, const JsonMembers& args = {},
                   const JsonMembers& more = {});
  void add_step(const JsonMembers& members) { steps_.push_back(json_object(members)); }
  size_t step_count() const { return steps_.size(); }
  /// Makes one recomputed block of the steps from `first` on.
  void recompute_from(size_t first);
  std::string fresh_name() { return "t" + std::to_string(names_++); }

  /// What a "to_mesh" calls the mesh of the program's tensors. There is also one named "side", of one dimension.
  std::string main_mesh() const { return spare_ranks > 0 ? R"("main")" : "null"; }
  std::string json();

  Random random;
  Dims mesh_shape;
  /// How many of the root's ranks that mesh leaves out.
  int64_t spare_ranks = 0;
  /// What later steps may use.
  Variables results;
  /// Results of random ops, which only the loss may use. Their `value` has only the right shape and dtype.
  Variables drawn;

 private:
  JsonMembers on_main_mesh(JsonMembers members) const;
  std::string shuffled_ranks(int64_t count);

  DType usual_dtype_;
  bool has_wide_scales_;
  JsonMembers tensors_;
  std::vector<std::string> steps_;
  int names_ = 0;
};

/// A call of any op, which one device may well refuse.
OpCall random_call(Builder& builder);

}  // namespace shardsim::internal::generated
