#include "sim/judges/pytorch_holdings.hpp"

#include <span>
#include <utility>

#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

double bytes_as(const Tensor& x, DType dtype) { return static_cast<double>(x.numel()) * size_of(dtype); }

/// A product runs on matrices, or on one stack of them. Gives the bytes of the copy that makes `x` so, or 0 for a view.
double copied_for_product(const Tensor& x, const Tensor& other) {
  if (x.ndim() <= 2) return 0;
  const bool is_stacked = other.ndim() > 2;
  const int inner = is_stacked ? 2 : 1;
  const auto leading = [&](const Tensor& one) {
    return Dims::from(std::span(one.shape().begin(), one.shape().end() - inner));
  };
  Dims outer = leading(x);
  if (is_stacked) outer = broadcast_shapes(outer, leading(other));
  Dims merged{product(outer)};
  for (int dim = x.ndim() - inner; dim < x.ndim(); ++dim) {
    outer.push_back(x.shape()[dim]);
    merged.push_back(x.shape()[dim]);
  }
  const Tensor watched = Tensor::watched(x.shape(), x.strides(), x.dtype());
  const Tensor matrices = reshape(expand(watched, outer), merged);
  return matrices.is_view_of(watched) ? 0 : bytes_as(matrices, x.dtype());
}

/// PyTorch fuses this op only on some devices. Unfused, it keeps its widened input, and what the weight multiplies.
double saved_by_rms_norm(const Kernel::Gradient& call, const Tensor& input) {
  const double widened = bytes_as(input, compute_type(input.dtype()));
  // The widened input takes the place of the input, which is counted already.
  return widened - bytes_as(input, input.dtype()) + (call.wanted.size() > 1 && call.wanted[1] ? widened : 0);
}

}  // namespace

GradientHoldings holdings_of(const Kernel::Gradient& call, Operands operands, std::vector<bool> reads) {
  GradientHoldings held{std::move(reads)};
  if (call.kept_outputs == 0) return held;
  const std::string& op = call.op->name;
  const Tensor& input = operands[0];
  if (op == "matmul" || op == "linear") {
    for (const size_t i : {0U, 1U}) {
      const double copied = held.keeps[i] ? copied_for_product(operands[i], operands[1 - i]) : 0;
      held.saved_bytes += copied;
      if (copied > 0) held.keeps[i] = false;
    }
  } else if (op == "rms_norm") {
    held.saved_bytes = saved_by_rms_norm(call, input);
  } else if (op == "cross_entropy") {
    // It is a log_softmax and an nll_loss, and a gradient passes between the two.
    held.passing_bytes = bytes_as(input, input.dtype());
  } else if (op == "max_pool2d") {
    held.keeps[0] = true;
    held.saved_bytes = bytes_as(operands[call.wanted.size()], DType::Int64);
  } else if (op == "avg_pool2d") {
    held.keeps[0] = true;
  } else if (op == "index_add") {
    held.keeps[2] = held.keeps[2] || call.wanted[2];
  }
  return held;
}

}  // namespace shardsim::internal
