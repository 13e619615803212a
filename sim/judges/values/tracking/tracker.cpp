// The tracker's transfers, and its kernels that only move elements.
#include "sim/judges/values/tracking/tracker.hpp"

#include <algorithm>

#include "core/tensor/math.hpp"

namespace shardsim::internal {

Tensor Tracker::scratch(int64_t count) {
  // A kernel has up to four at once.
  memory_.require(4 * count * sizeof(double));
  return Tensor::empty({count}, DType::Float64, host_);
}

View Tracker::values_of(const View& view) {
  if (view.data == nullptr || !is_floating(view.dtype)) return view;
  if (epsilon(view.dtype) > epsilon(coarsest_)) coarsest_ = view.dtype;
  return shadow_view(view, memory_.values(view.data, view.dtype));
}

void Tracker::upload(std::byte* target, const std::byte* host_source, size_t bytes) {
  host_->upload(target, host_source, bytes);
  memory_.note_upload(target);
}

void Tracker::download(std::byte* host_target, const std::byte* source, size_t bytes) {
  has_lost_track_ = memory_.flush(source) || has_lost_track_;
  host_->download(host_target, source, bytes);
}

Tensor Tracker::adopt(const Tensor& x, const Tensor& rounded_at) {
  Tensor adopted = to_device(x, this);
  if (!is_floating(x.dtype()) || x.numel() == 0) return adopted;
  memory_.values(adopted.bytes(), x.dtype());
  if (!rounded_at.defined()) return adopted;
  memory_.require(x.numel() * x.batch() * sizeof(double));
  const Tensor sizes = contiguous(cast(rounded_at, DType::Float64));
  std::ranges::transform(std::span(sizes.data<double>(), x.numel() * x.batch()),
                         memory_.errors(adopted.bytes(), x.dtype()),
                         [&](double size) { return std::isfinite(size) ? unit(x.dtype()) * std::abs(size) : 0; });
  return adopted;
}

Tracked Tracker::read(const Tensor& x) {
  if (x.device() != this) return {is_floating(x.dtype()) ? cast(x, DType::Float64) : x};
  if (!is_floating(x.dtype())) return {to_device(x, host_)};
  const int64_t count = x.numel() * x.batch();
  // A comparison reads two tensors, and adds their errors.
  memory_.require(5 * count * sizeof(double));
  const Tensor dense = contiguous(x);
  const auto copy_of = [&](const double* shadow) {
    Tensor copy = Tensor::empty(x.shape(), DType::Float64, host_, x.batch());
    std::copy_n(shadow, count, copy.data<double>());
    return copy;
  };
  if (count == 0) return {Tensor::empty(x.shape(), DType::Float64, host_, x.batch())};
  const double* errors = memory_.errors_if_any(dense.bytes(), x.dtype());
  return {copy_of(memory_.values(dense.bytes(), x.dtype())), errors != nullptr ? copy_of(errors) : Tensor{}};
}

void Tracker::gather(const IndexCall& call) {
  IndexCall wide = call;
  wide.values = values_of(call.values);
  wide.table = values_of(call.table);
  host_->gather(wide);
  if (!is_floating(call.table.dtype)) return;
  const double* errors = memory_.errors_if_any(call.table.data, call.table.dtype);
  if (errors == nullptr) return;
  wide.values = shadow_view(call.values, memory_.errors(call.values.data, call.values.dtype));
  wide.table = shadow_view(call.table, errors);
  host_->gather(wide);
}

void Tracker::scatter_add(const IndexCall& call) {
  // An empty table has no memory, and refuses every index.
  if (!is_floating(call.table.dtype) || call.table.data == nullptr) return host_->scatter_add(call);
  const DType dtype = call.table.dtype;
  IndexCall wide = call;
  wide.values = values_of(call.values);
  wide.table = values_of(call.table);

  // The table is a new tensor, so it is the whole of its allocation. Its errors add linearly here, as few terms meet.
  const double* table = memory_.values(call.table.data, dtype);
  double* table_errors = memory_.errors(call.table.data, dtype);
  for (int64_t i = 0, count = memory_.count_from(call.table.data, dtype); i < count; ++i) {
    table_errors[i] += unit(dtype) * std::sqrt(finite_square(table[i]));
  }
  host_->scatter_add(wide);

  const Tensor added = scratch(call.extent.count);
  const View terms = dense_view(added.data<double>(), call.extent);
  copy_elements(host_, call.extent, terms, wide.values);
  for (double& term : std::span(added.data<double>(), call.extent.count)) {
    term = unit(dtype) * std::sqrt(finite_square(term));
  }
  wide.table = shadow_view(call.table, table_errors);
  const double* errors = memory_.errors_if_any(call.values.data, dtype);
  for (const View& part : {terms, shadow_view(call.values, errors)}) {
    wide.values = part;
    if (part.data != nullptr) host_->scatter_add(wide);
  }
}

}  // namespace shardsim::internal
