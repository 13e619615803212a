// Pointwise ops that compute nothing: copies, casts and constants.
#include "core/ops/declaration.hpp"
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

}  // namespace

void declare_conversions(Catalog& catalog) {
  const auto add = [&](std::string_view signature) {
    Declaration declaration = catalog.add(signature);
    declaration.op().pointwise = true;
    return declaration;
  };
  add("clone(Tensor self)").forward(unchanged).gradient(passed_back).formula(same_elements);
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
