#include "core/ops/term.hpp"

#include "core/ops/dimensions.hpp"

namespace shardsim::internal {

bool Term::is_sharded(const Dims& dims) const {
  return std::ranges::any_of(dims, [&](int64_t dim) { return composer_->is_sharded(value_, static_cast<int>(dim)); });
}

bool Term::is_sharded() const { return is_sharded(dims_between(0, ndim())); }

Term Term::with(std::string_view op, std::initializer_list<Term> rest, const Args& args) const {
  Composer::Handles inputs;
  inputs.reserve(rest.size() + 1);
  inputs.push_back(value_);
  for (const Term& term : rest) inputs.push_back(term.value_);
  return {*composer_, composer_->call(op, inputs, args)};
}

Term Term::with_number(std::string_view op, Scalar other) const { return call(op, {{"other", other}}); }

Term Term::over(std::string_view op, const Dims& dims, bool keep) const {
  return call(op, {{"dim", Integers(dims.begin(), dims.end())}, {"keepdim", Scalar(keep)}});
}

Term Term::along(std::string_view op, int dim) const { return call(op, {{"dim", Scalar(dim)}}); }

Term Term::to(DType dtype) const {
  return dtype == this->dtype() ? *this : call("to", {{"dtype", std::string(name_of(dtype))}});
}

Term Term::positions(int dim) const {
  Term result = flat_positions(dim);
  for (int later = dim + 1; later < ndim(); ++later) result = result.along("unsqueeze", 1);
  return result;
}

Term Term::where(const Term& condition, Scalar otherwise) const {
  return condition.with("where", {*this}, {{"other", otherwise}});
}

Terms terms_of(Composer& composer, const Composer::Handles& values) {
  Terms terms;
  terms.reserve(values.size());
  for (const Composer::Handle value : values) terms.emplace_back(composer, value);
  return terms;
}

}  // namespace shardsim::internal
