#include "core/ops/indices.hpp"

namespace shardsim::internal {

void require_index(std::string_view op, const Tensor& index) {
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32)
    refuse("{} needs an integer index of int64 or int32, not {}", op, describe(index));
}

void require_within(std::string_view op, const Tensor& index, const Tensor& x, int free_dim) {
  const Dims wanted = at_least_1d(index).shape();
  const Dims held = at_least_1d(x).shape();
  bool fits = wanted.size() == held.size();
  for (int d = 0; fits && d < held.size(); ++d) fits = d == free_dim || wanted[d] <= held[d];
  if (!fits && index.numel() > 0)
    refuse("{}: an index of shape {} does not fit shape {}", op, to_string(index.shape()), to_string(x.shape()));
}

Tensor covered(const Tensor& source, const Tensor& index) {
  return box(at_least_1d(source), Dims::filled(index.ndim(), 0), index.shape());
}

Expr row_major_positions(Expr x, const Dims& dims) {
  Expr places = positions(x, static_cast<int>(dims[0]));
  for (int i = 1; i < dims.size(); ++i) {
    const int dim = static_cast<int>(dims[i]);
    const Expr starts = places * size_along(x, dim);
    places = starts + positions(x, dim);
  }
  return places;
}

Expr last_named(Expr names, const Dims& dims) {
  return total(formula::Folding::Max, where(names, row_major_positions(names, dims), -1), dims);
}

}  // namespace shardsim::internal
