#include "core/ops/indices.hpp"

namespace shardsim::internal {

void require_index(std::string_view op, const Tensor& index) {
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32)
    refuse("{} needs an integer index, not {}", op, describe(index));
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

Expr overwritten(Expr table, Expr names, Expr source, const Dims& dims) {
  using formula::Folding;
  Expr is_last = names;
  if (!dims.empty()) {
    const Expr places = row_major_positions(names, dims);
    is_last = map<functors::Eq>(places, total(Folding::Max, where(names, places, -1), dims, true));
  }
  const Expr written = sum(where(is_last, source, false), dims);
  return map<functors::Where>(total(Folding::Max, names, dims), written, table);
}

}  // namespace shardsim::internal
