#include "core/tensor/launch.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

void launch(void (Device::*kernel)(const IndexCall&), const Venue& venue, const Tensor& table, int dim,
            const Tensor& index, const Tensor& values) {
  if (venue.device() == nullptr || index.numel() == 0) return;
  const Tensor positions = cast(index, DType::Int64);
  Dims strides = table.strides();
  strides[dim] = 0;
  const Tensor starts = table.strided(index.shape(), strides);
  IndexCall call;
  call.table_stride = table.strides()[dim];
  call.table_size = table.shape()[dim];
  describe_walk(index.shape(), venue.batch(), std::array{&values, &positions, &starts}, call.extent,
                std::array{&call.values, &call.index, &call.table});
  (venue.device()->*kernel)(call);
}

}  // namespace

Tensor gather(const Tensor& table, int dim, const Tensor& index) {
  const Venue venue{&table, &index};
  Tensor values = venue.empty(index.shape(), table.dtype());
  launch(&Device::gather, venue, table, dim, index, values);
  return values;
}

Tensor scatter_add(const Tensor& table, int dim, const Tensor& index, const Tensor& values) {
  const Venue venue{&table, &index, &values};
  const Tensor sums = venue.empty(table.shape(), compute_type(table.dtype()));
  copy_into(sums, table);
  launch(&Device::scatter_add, venue, sums, dim, index, cast(values, sums.dtype()));
  return cast(sums, table.dtype());
}

}  // namespace shardsim::internal
