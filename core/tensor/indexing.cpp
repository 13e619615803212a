#include "core/tensor/launch.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

void launch(void (Device::*kernel)(const IndexCall&), const Destination& destination, const Tensor& table, int dim,
            const Tensor& index, const Tensor& values) {
  if (destination.device() == nullptr || index.numel() == 0) return;
  const Tensor positions = cast(index, DType::Int64);
  Dims strides = table.strides();
  strides[dim] = 0;
  const Tensor starts = table.strided(index.shape(), strides);
  IndexCall call;
  call.table_stride = table.strides()[dim];
  call.table_size = table.shape()[dim];
  describe_walk(index.shape(), destination.batch(), std::array{&values, &positions, &starts}, call.extent,
                std::array{&call.values, &call.index, &call.table});
  (destination.device()->*kernel)(call);
}

}  // namespace

Tensor gather(const Tensor& table, int dim, const Tensor& index) {
  const Destination destination{&table, &index};
  Tensor values = destination.empty(index.shape(), table.dtype());
  launch(&Device::gather, destination, table, dim, index, values);
  return values;
}

Tensor scatter_add(const Tensor& table, int dim, const Tensor& index, const Tensor& values) {
  const Destination destination{&table, &index, &values};
  const Tensor sums = destination.empty(table.shape(), compute_type(table.dtype()));
  copy_into(sums, table);
  launch(&Device::scatter_add, destination, sums, dim, index, cast(values, sums.dtype()));
  return cast(sums, table.dtype());
}

}  // namespace shardsim::internal
