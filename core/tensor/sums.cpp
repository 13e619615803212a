// Sums of a list of tensors.
#include <algorithm>
#include <cmath>

#include "core/tensor/launch.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

template <class T, bool TakesSizes>
Tensor sum_in_one_pass(std::span<const Tensor> terms) {
  Tensor sum = Tensor::empty(terms[0].shape(), terms[0].dtype(), terms[0].device());
  const int64_t count = sum.numel();
  T* const totals = sum.data<T>();
  const auto taken = [](T value) { return TakesSizes ? std::abs(value) : value; };
  std::transform(terms[0].data<T>(), terms[0].data<T>() + count, totals, taken);
  for (const Tensor& term : terms.subspan(1)) {
    const T* const values = term.data<T>();
    for (int64_t i = 0; i < count; ++i) totals[i] += taken(values[i]);
  }
  return sum;
}

/// A kernel for each term would take far longer to launch than small terms take to add.
template <bool TakesSizes>
Tensor sum_of(std::span<const Tensor> terms) {
  constexpr int64_t largest_small = 1 << 14;
  const Tensor& first = terms[0];
  const auto is_plain = [&](const Tensor& term) {
    return term.device() == first.device() && term.batch() == 1 && term.dtype() == first.dtype() &&
           term.shape() == first.shape() && term.is_contiguous();
  };
  if (terms.size() > 1 && needs_kernel(first) && first.device()->is_host() && first.numel() <= largest_small &&
      std::ranges::all_of(terms, is_plain)) {
    if (first.dtype() == DType::Float32) return sum_in_one_pass<float, TakesSizes>(terms);
    if (first.dtype() == DType::Float64) return sum_in_one_pass<double, TakesSizes>(terms);
  }
  const auto taken = [](const Tensor& term) { return widened(TakesSizes ? abs(term) : term); };
  Tensor sum = taken(first);
  for (const Tensor& term : terms.subspan(1)) sum = sum + taken(term);
  return sum;
}

}  // namespace

Tensor sum_in_order(std::span<const Tensor> terms) { return sum_of<false>(terms); }
Tensor sum_of_sizes(std::span<const Tensor> terms) { return sum_of<true>(terms); }

}  // namespace shardsim::internal
