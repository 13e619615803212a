#pragma once

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// A value of a Composer, with the notation that definitions are written in. One definition then serves placed tensors,
/// through the engine's composer, and local ones, through a Tape. Dimensions are not negative.
class Term {
 public:
  Term(Composer& composer, Composer::Handle value) : composer_(&composer), value_(value) {}

  Composer::Handle value() const { return value_; }
  Dims shape() const { return composer_->shape(value_); }
  int ndim() const { return shape().size(); }
  DType dtype() const { return composer_->dtype(value_); }
  bool is_sharded(const Dims& dims) const;
  bool is_sharded() const;
  /// An abstract tensor like it, for checks and messages.
  Tensor outline() const { return Tensor::abstract(shape(), dtype()); }

  /// Calls `op` on it, and then on `rest`.
  Term call(std::string_view op, const Args& args = {}) const { return with(op, {}, args); }
  Term with(std::string_view op, std::initializer_list<Term> rest, const Args& args = {}) const;
  /// Calls `op` with a number as its `other`.
  Term with_number(std::string_view op, Scalar other) const;
  /// Calls a reduction. No `dims` means all.
  Term over(std::string_view op, const Dims& dims, bool keep = false) const;
  Term along(std::string_view op, int dim) const;

  Term to(DType dtype) const;
  /// Float32 for the half types.
  Term widened() const { return is_half(dtype()) ? to(DType::Float32) : *this; }
  /// With no Partial left. A value that several calls read is so reduced once.
  Term reduced() const { return {*composer_, composer_->reduced(value_)}; }
  /// See Composer::positions.
  Term flat_positions(int dim) const { return {*composer_, composer_->positions(value_, dim)}; }
  /// The same, in a shape that broadcasts against this one.
  Term positions(int dim) const;
  /// Itself where `condition` holds, and `otherwise` elsewhere.
  Term where(const Term& condition, Scalar otherwise) const;

 private:
  Composer* composer_;
  Composer::Handle value_;
};

using Terms = std::vector<Term>;

Terms terms_of(Composer& composer, const Composer::Handles& values);

inline Term operator+(const Term& a, const Term& b) { return a.with("add", {b}); }
inline Term operator-(const Term& a, const Term& b) { return a.with("sub", {b}); }
inline Term operator*(const Term& a, const Term& b) { return a.with("mul", {b}); }
inline Term operator/(const Term& a, const Term& b) { return a.with("div", {b}); }
inline Term operator+(const Term& a, Scalar b) { return a.with_number("add", b); }
inline Term operator*(const Term& a, Scalar b) { return a.with_number("mul", b); }
inline Term operator/(const Term& a, Scalar b) { return a.with_number("div", b); }

}  // namespace shardsim::internal
