#include "sim/judges/values/tracking/shadow_memory.hpp"

#include <algorithm>

#include "core/tensor/functors/all.hpp"

namespace shardsim::internal {
namespace {

View flat_view(std::byte* data, DType dtype) { return {data, dtype, {1}}; }

}  // namespace

Extent flat_extent(int64_t count) { return {1, count, {count}}; }

View dense_view(const double* data, const Extent& extent) {
  View view = shadow_view({}, data);
  int64_t stride = 1;
  for (int dim = extent.ndim - 1; dim >= 0; --dim) {
    view.strides[dim] = stride;
    stride *= extent.sizes[dim];
  }
  return view;
}

View shadow_view(View view, const double* data) {
  view.data = reinterpret_cast<std::byte*>(const_cast<double*>(data));
  view.dtype = DType::Float64;
  return view;
}

void copy_elements(Device* host, const Extent& extent, const View& target, const View& source) {
  host->map({functor_id<functors::Copy>, -1, DType::Float64, 1, extent, target, {source}});
}

void ShadowMemory::require(size_t bytes) const {
  if (static_cast<double>(bytes) > state_->spare) throw OverBudget();
}

std::shared_ptr<std::byte> ShadowMemory::allocate(size_t bytes) {
  require(bytes);
  std::shared_ptr<std::byte> declared = host_->allocate(bytes);
  std::byte* const data = declared.get();
  state_->blocks.emplace(data, Block{std::move(declared), bytes});
  state_->spare -= static_cast<double>(bytes);
  return {data, [state = state_](const std::byte* start) {
            const auto entry = state->blocks.extract(start);
            state->spare += static_cast<double>(entry.mapped().bytes + entry.mapped().shadow_bytes);
          }};
}

ShadowMemory::Block& ShadowMemory::block_at(const std::byte* data) {
  return std::prev(state_->blocks.upper_bound(data))->second;
}

void ShadowMemory::note_upload(const std::byte* data) { block_at(data).is_uploaded = true; }

bool ShadowMemory::flush(const std::byte* data) {
  const Block& block = block_at(data);
  if (block.values) {
    copy_elements(host_, flat_extent(count_from(block.declared.get(), block.dtype)),
                  flat_view(block.declared.get(), block.dtype), flat_view(block.values.get(), DType::Float64));
  }
  return is_floating(block.dtype);
}

std::shared_ptr<std::byte> ShadowMemory::shadow_for(Block& block, DType dtype) {
  const size_t bytes = block.bytes / size_of(dtype) * sizeof(double);
  require(bytes);
  state_->spare -= static_cast<double>(bytes);
  block.shadow_bytes += bytes;
  return host_->allocate(bytes);
}

double* ShadowMemory::element(const Block& block, const std::shared_ptr<std::byte>& shadow, const std::byte* data,
                              DType dtype) {
  return reinterpret_cast<double*>(shadow.get()) + (data - block.declared.get()) / size_of(dtype);
}

int64_t ShadowMemory::count_from(const std::byte* data, DType dtype) {
  const Block& block = block_at(data);
  return (block.declared.get() + block.bytes - data) / size_of(dtype);
}

double* ShadowMemory::values(const std::byte* data, DType dtype) {
  Block& block = block_at(data);
  block.dtype = dtype;
  if (dtype == DType::Float64) return element(block, block.declared, data, dtype);
  if (!block.values) {
    block.values = shadow_for(block, dtype);
    if (block.is_uploaded) {
      copy_elements(host_, flat_extent(count_from(block.declared.get(), dtype)),
                    flat_view(block.values.get(), DType::Float64), flat_view(block.declared.get(), dtype));
    }
  }
  return element(block, block.values, data, dtype);
}

double* ShadowMemory::errors_if_any(const std::byte* data, DType dtype) {
  const Block& block = block_at(data);
  return block.errors ? element(block, block.errors, data, dtype) : nullptr;
}

double* ShadowMemory::errors(const std::byte* data, DType dtype) {
  Block& block = block_at(data);
  if (!block.errors) {
    block.errors = shadow_for(block, dtype);
    std::fill_n(reinterpret_cast<double*>(block.errors.get()), block.bytes / size_of(dtype), 0.0);
  }
  return element(block, block.errors, data, dtype);
}

}  // namespace shardsim::internal
