// Ops that use random numbers. Those are their last operand, which lowering draws if a step leaves it out.
#include "core/ops/declaration.hpp"
#include "core/ops/draws.hpp"

namespace shardsim::internal {
namespace {

double scale_of_kept(const Args& args) { return args.real("p") == 1 ? 0 : 1 / (1 - args.real("p")); }

void check_draw(std::string_view op, const Tensor& x, const Tensor& draw, DType dtype) {
  if (draw.shape() == x.shape() && draw.dtype() == dtype) return;
  refuse("{} of {} needs a draw of that shape and of {}, not {}", op, describe(x), name_of(dtype), describe(draw));
}

Tensor kept_and_scaled(const Tensor& x, const Tensor& mask, const Args& args) {
  return drops(args) ? cast(widened(x) * mask * scale_of_kept(args), x.dtype()) : x;
}

Tensor dropout(Operands in, const Args& args) {
  if (const double p = args.real("p"); !(p >= 0 && p <= 1))
    refuse("dropout probability has to be between 0 and 1, but got {}", p);
  if (drops(args)) require_floating("dropout", in[0]);
  check_draw("dropout", in[0], in[1], DType::Bool);
  return kept_and_scaled(in[0], in[1], args);
}

Tensor dropout_gradient(const GradientCall& call, size_t /*input*/) {
  return kept_and_scaled(call.output_grads[0], call.inputs[1], call.args);
}

Expr dropout_formula(const Exprs& in, const Args& args) {
  require_same_shape(in[0], in[1]);
  return drops(args) ? in[0] * in[1] * scale_of_kept(args) : converted(in[0], in[0].dtype());
}

Tensor drawn_like(Operands in, const Args& args) {
  const DType dtype = dtype_or(args, in[0].dtype());
  require_floating("a random draw", Tensor::abstract(in[0].shape(), dtype));
  check_draw("a random draw", in[0], in[1], dtype);
  return in[1];
}

Expr drawn_like_formula(const Exprs& in, const Args& /*args*/) {
  require_same_shape(in[0], in[1]);
  return converted(in[1], in[1].dtype());
}

}  // namespace

void declare_random(Catalog& catalog) {
  catalog
      .add(
          "dropout(Tensor input, Tensor mask, Scalar p=0.5, bool train|training=true, bool inplace=false) like m,n "
          "{shape:[m,n],dtype:bool}")
      .forward(dropout)
      .gradient(dropout_gradient)
      .formula(dropout_formula)
      .op()
      .draw = Draw::Kept;
  catalog.add("rand_like(Tensor self, Tensor draw, dtype? dtype)")
      .forward(drawn_like)
      .formula(drawn_like_formula)
      .op()
      .draw = Draw::Uniform;
  catalog.add("randn_like(Tensor self, Tensor draw, dtype? dtype)")
      .forward(drawn_like)
      .formula(drawn_like_formula)
      .op()
      .draw = Draw::Normal;
}

}  // namespace shardsim::internal
