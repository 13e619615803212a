// Pointwise ops that compute nothing: copies, casts, constants and stand-ins.
#include "core/ops/declaration.hpp"
#include "core/ops/registry.hpp"
#include "core/proof/element_bounds.hpp"

namespace shardsim::internal {
namespace {

Tensor unchanged(Operands in, const Args& /*args*/) { return in[0]; }
Tensor passed_back(const Tensor& /*x*/, const Tensor& grad, const Args& /*args*/) { return grad; }

Expr same_elements(const Exprs& in, const Args& args) { return converted(in[0], dtype_or(args, in[0].dtype())); }

Expr constant_of(Expr x, Scalar value, const Args& args) { return constant_like(x, value, dtype_or(args, x.dtype())); }

Tensor filled_like(const Tensor& x, Scalar value, const Args& args) {
  return full(x.shape(), value, dtype_or(args, x.dtype()), x.device(), x.batch());
}

/// The arguments of `_nan_to_num`.
Args stand_ins(DType dtype, Args args) {
  const double largest = facts_of(dtype).format.largest;
  if (!args.has("posinf")) args.set("posinf", Scalar(largest));
  if (!args.has("neginf")) args.set("neginf", Scalar(-largest));
  return args;
}

Tensor nan_to_num(Operands in, const Args& args) {
  return is_floating(in[0].dtype()) ? builtin("_nan_to_num").forward(in, stand_ins(in[0].dtype(), args))[0] : in[0];
}

Expr nan_to_num_formula(const Exprs& in, const Args& args) {
  if (!is_floating(in[0].dtype())) return in[0];
  const Args all = stand_ins(in[0].dtype(), args);
  return builtin("_nan_to_num").formula({in, all, 1})[0];
}

}  // namespace

void declare_conversions(Catalog& catalog) {
  const auto add = [&](std::string_view signature) {
    Declaration declaration = catalog.add(signature);
    declaration.op().pointwise = true;
    return declaration;
  };
  add("clone(Tensor self)").forward(unchanged).gradient(passed_back).formula(same_elements).op().always_copies = true;
  add("detach(Tensor self)").forward(unchanged).formula(same_elements);
  add("to(Tensor self, dtype dtype) like dtype=float64")
      .forward([](Operands in, const Args& args) { return cast(in[0], args.dtype("dtype")); })
      .gradient(passed_back)
      .formula(same_elements)
      .rules([](RuleSet& rules) {
        // A sum passes into a narrower integer only as it wraps round.
        if (proof::holds_all_of(rules.outputs[0].dtype(), rules.inputs[0].dtype())) return rules.derive();
        rules.shard_pointwise();
      });
  add("nan_to_num(Tensor self, Scalar nan=0, Scalar? posinf, Scalar? neginf)")
      .forward(nan_to_num)
      .formula(nan_to_num_formula)
      .gradient([](const Tensor& x, const Tensor& grad, const Args& /*args*/) {
        return grad * apply<functors::IsFinite>(x);
      });
  add("zeros_like(Tensor self, dtype? dtype)")
      .forward([](Operands in, const Args& args) { return filled_like(in[0], 0, args); })
      .formula([](const Exprs& in, const Args& args) { return constant_of(in[0], 0, args); });
  add("ones_like(Tensor self, dtype? dtype)")
      .forward([](Operands in, const Args& args) { return filled_like(in[0], 1, args); })
      .formula([](const Exprs& in, const Args& args) { return constant_of(in[0], 1, args); });
  add("full_like(Tensor self, Scalar fill_value, dtype? dtype) like fill_value=2.0")
      .forward([](Operands in, const Args& args) { return filled_like(in[0], args.scalar("fill_value"), args); })
      .formula([](const Exprs& in, const Args& args) { return constant_of(in[0], args.scalar("fill_value"), args); });
}

}  // namespace shardsim::internal
