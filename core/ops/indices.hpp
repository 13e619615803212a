#pragma once

#include "core/ops/declaration.hpp"

// What the ops that take a tensor of positions share.
namespace shardsim::internal {

/// Refuses a dtype other than int64 and int32.
void require_index(std::string_view op, const Tensor& index);
/// Refuses an index that reaches past `x` in a dimension other than `free_dim`.
void require_within(std::string_view op, const Tensor& index, const Tensor& x, int free_dim);
/// The corner of `source` that `index` covers.
Tensor covered(const Tensor& source, const Tensor& index);

/// The size of `dim`, as a 0-dim Int64.
inline Expr size_along(Expr x, int dim) { return converted(count(x, {dim}), DType::Int64); }
/// The place of each element among those of `dims`, in row-major order, in a shape that broadcasts against `x`.
Expr row_major_positions(Expr x, const Dims& dims);
/// The last of those places at which `names` holds, or -1. The dimensions `dims`, which are not none, are gone from it.
Expr last_named(Expr names, const Dims& dims);
/// `table`, but where `last` is a place, the element of `written`.
inline Expr overwritten(Expr table, Expr last, Expr written) {
  return map<functors::Where>(map<functors::Ge>(last, 0), written, table);
}

}  // namespace shardsim::internal
