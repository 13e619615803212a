#include "core/ops/dimensions.hpp"

namespace shardsim::internal {

int dim_of(const Dims& shape, int64_t dim, int added) {
  const int count = std::max(shape.size() + added, 1);
  if (dim < -count || dim >= count) refuse("dimension {} is out of range for shape {}", dim, to_string(shape));
  return wrap_dim(dim, count);
}

int existing_dim(std::string_view op, const Tensor& x, const Args& args) {
  if (x.ndim() == 0) refuse("{} needs a dimension, which shape [] lacks", op);
  return dim_arg(x, args);
}

Dims distinct_dims(const Dims& shape, const Integers& dims) {
  Dims named;
  for (const int64_t given : dims) {
    const int dim = dim_of(shape, given);
    if (named.contains(dim)) refuse("dimension {} of shape {} is named twice", dim, to_string(shape));
    named.push_back(dim);
  }
  Dims sorted;
  for (int d = 0; d < shape.size(); ++d) {
    if (named.contains(d)) sorted.push_back(d);
  }
  return sorted;
}

Dims named_dims(const Dims& shape, const Args& args) {
  const ArgValue& dim = args.value("dim");
  if (const auto* const one = std::get_if<Scalar>(&dim)) {
    const int named = dim_of(shape, one->integer());
    return shape.empty() ? Dims{} : Dims{named};
  }
  const auto* const list = std::get_if<Integers>(&dim);
  return list == nullptr || list->empty() ? dims_between(0, shape.size()) : distinct_dims(shape, *list);
}

Dims dims_between(int first, int end) {
  Dims dims;
  for (int d = first; d < end; ++d) dims.push_back(d);
  return dims;
}

int64_t count_over(const Dims& shape, const Dims& dims) {
  int64_t count = 1;
  for (const int64_t d : dims) count *= shape[static_cast<int>(d)];
  return count;
}

}  // namespace shardsim::internal
