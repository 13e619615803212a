#pragma once

#include <variant>

#include "core/formula/formula.hpp"
#include "core/tensor/pointwise.hpp"

// The functions that formulas are written in. Each adds an equation or two. Dimensions are not negative.
namespace shardsim::internal::formula {

/// A functor's operand: a tensor, or a number with its part in type promotion.
using Argument = std::variant<Expr, Input>;

/// Operands broadcast, and are promoted.
Expr map(int functor, std::span<const Argument> arguments);
template <class F, class... Values>
Expr map(const Values&... values) {
  static_assert(sizeof...(Values) == functors::arity<F>);
  return map(functor_id<F>, std::array{Argument(values)...});
}

inline Expr operator+(Expr a, const auto& b) { return map<functors::Add>(a, b, 1); }
inline Expr operator-(Expr a, const auto& b) { return map<functors::Sub>(a, b, 1); }
inline Expr operator*(Expr a, const auto& b) { return map<functors::Mul>(a, b); }
inline Expr operator/(Expr a, const auto& b) { return map<functors::Div>(a, b); }
inline Expr where(Expr condition, Expr x, Scalar otherwise) { return map<functors::Where>(condition, x, otherwise); }
Expr converted(Expr x, DType dtype);
Expr constant_like(Expr x, Scalar value, DType dtype);

/// 0, 1, ... along `dim`, in a shape that broadcasts against `x`.
Expr positions(Expr x, int dim);
/// 0, 1, ... `length` - 1, which is as long on every rank.
Expr counting(Formula& formula, const Extent& length);
/// The number of elements along `dims`, as a 0-dim float.
Expr count(Expr x, const Dims& dims);

/// Max, Min, ArgMax, ArgMin and a norm of negative `order` refuse to fold no elements.
Expr fold(Folding folding, Expr x, const Dims& dims, bool keep = false, double order = 0);
/// As `fold`, but no elements give the identity.
Expr total(Folding folding, Expr x, const Dims& dims, bool keep = false);
inline Expr sum(Expr x, const Dims& dims, bool keep = false) { return total(Folding::Sum, x, dims, keep); }
inline Expr mean(Expr x, const Dims& dims, bool keep = false) {
  // Compilers take an operator's operands in different orders, and a proof should read alike with each.
  const Expr all = sum(x, dims, keep);
  return all / count(x, dims);
}
/// The sum of products over the letter that `result` lacks, as in ("mk", "kn", "mn"). Letters name a tensor's last
/// dimensions, and those before them broadcast.
Expr contract(Expr a, std::string_view of_a, Expr b, std::string_view of_b, std::string_view result);

/// Dimension d of `x` becomes dimension `targets[d]` of `ndim`, and the others have size 1. A target of -1 drops a
/// dimension of size 1.
Expr arranged(Expr x, const Dims& targets, int ndim);
Expr with_unit_dim(Expr x, int dim);
Expr without_unit_dims(Expr x, const Dims& dims);
/// Broadcasts to `shape`. See `Equation::literal`.
Expr stretched(Expr x, const Extents& shape, uint32_t literal);
/// Reads `dim` by `arithmetic`. It then has `extent`, or is dropped if there is none.
Expr indexed(Expr x, int dim, const std::optional<Extent>& extent, Arithmetic arithmetic,
             std::optional<Scalar> fill = {});
/// `count` windows along `dim`, which begin at `start`. A new last dimension of `size` runs through each.
Expr windows(Expr x, int dim, const Extent& count, const Extent& size, Arithmetic start,
             std::optional<Scalar> fill = {});
/// The first `extent` positions of `dim`, and zeros past its end.
Expr resized(Expr x, int dim, const Extent& extent);
Expr joined(const Exprs& parts, int dim);
/// See `Equation::follows`.
Expr reshaped(Expr x, const Extents& shape, std::vector<int> follows);
/// Merges the dimensions from `first` to `last`.
Expr merged(Expr x, int first, int last);

/// `table`, with `dim` read at the values of `index`, whose dimensions take its place. `held` lists the positions of
/// the table's rows, if it has only some.
Expr rows_at(Expr table, int dim, Expr index, const std::optional<Expr>& held = {});
/// As torch.gather.
Expr elements_at(Expr table, int dim, Expr index, const std::optional<Expr>& held = {});
/// As `rows_at`, but the dimensions of `index` broadcast with those of `table` before `dim`.
Expr broadcast_rows_at(Expr table, int dim, Expr index, const std::optional<Expr>& held = {});
Expr sorting_order(Expr x, int dim, bool descending);

/// The op refuses any other size in `dims` than one device has.
void require_whole(Expr x, const Dims& dims);
/// The op refuses these two dimensions unless they have one size, even where that is 1.
void require_aligned(Expr a, int dim_of_a, Expr b, int dim_of_b);
void require_same_shape(Expr a, Expr b);
/// The op refuses an `x` that is empty along `dim`.
void require_nonempty(Expr x, int dim);
/// The op refuses some values of `x`, as a lookup does those of its index.
void require_values(Expr x);

}  // namespace shardsim::internal::formula
