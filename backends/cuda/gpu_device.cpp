#include "backends/cuda/gpu_device.hpp"

#include <bit>

#include "backends/cuda/kernels/launch.hpp"
#include "backends/cuda/status.hpp"

namespace shardsim::internal::cuda {
namespace {

void run(const Stream& stream, const Body& body) { check(launch(body, stream.use()), "launching a kernel"); }

template <class Visitor>
void visit_total(DType dtype, const Visitor& visitor) {
  if (is_floating(dtype)) return visitor(double{}, DType::Float64);
  visitor(int64_t{}, DType::Int64);
}

/// Room for totals or positions, which are equally wide.
std::shared_ptr<std::byte> allocate_words(Stream& stream, int64_t count) {
  return stream.allocate(static_cast<size_t>(count) * sizeof(int64_t));
}

/// `extent` with size 1 in each dimension in which `view` moves, or else in each in which it does not.
Extent restricted(Extent extent, const View& view, bool keep_moving) {
  for (int d = 0; d < extent.ndim; ++d) {
    if ((view.strides[d] != 0) == keep_moving) continue;
    extent.count /= extent.sizes[d];
    extent.sizes[d] = 1;
  }
  return extent;
}

/// Whether neighbours in each row of `view`, now `width` bytes each, can be taken as one aligned word.
bool can_pair(const Extent& extent, const View& view, size_t width) {
  const int last = extent.ndim - 1;
  if (extent.sizes[last] % 2 != 0 || view.strides[last] != 1) return false;
  return std::bit_cast<uintptr_t>(view.data) % (2 * width) == 0 &&
         std::all_of(view.strides.begin(), view.strides.begin() + last, [](int64_t stride) { return stride % 2 == 0; });
}

}  // namespace

void GpuDevice::copy(Extent extent, View target, View source) {
  auto width = static_cast<size_t>(size_of(target.dtype));
  if (extent.ndim == 1 && target.strides[0] == 1 && source.strides[0] == 1) {
    return stream_->copy(target.data, source.data, static_cast<size_t>(extent.count) * width, cudaMemcpyDeviceToDevice);
  }
  for (; width < sizeof(WidestWord) && can_pair(extent, target, width) && can_pair(extent, source, width); width *= 2) {
    extent.count /= 2;
    extent.sizes[extent.ndim - 1] /= 2;
    for (int d = 0; d < extent.ndim - 1; ++d) {
      target.strides[d] /= 2;
      source.strides[d] /= 2;
    }
  }
  const auto move_if_as_wide = [&]<class... Word>(Word...) {
    ((sizeof(Word) == width ? run(*stream_, Move<Word>{extent, target, source}) : void()), ...);
  };
  move_if_as_wide(uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{}, WidestWord{});
}

void GpuDevice::map(const MapCall& call) {
  const View& source = call.inputs[0];
  if (call.functor == functor_id<functors::Copy> && source.data != nullptr && source.dtype == call.output.dtype) {
    return copy(call.extent, call.output, source);
  }
  MapCall padded{call.functor, call.derivative, call.compute, call.input_count, call.extent, call.output, {}};
  for (int i = 0; i < call.input_count; ++i) {
    const View& input = call.inputs[i];
    padded.inputs[i] = input.data != nullptr ? input : View{.real = input.real, .integer = input.integer};
  }
  visit_compute_type(call.compute, [&]<class T>(T) { run(*stream_, Map<T>{padded}); });
}

void GpuDevice::reduce(const LineCall& call, Reducer reducer) {
  const bool finds_positions = reducer == Reducer::ArgMax || reducer == Reducer::ArgMin;
  visit_total(call.dtype, [&]<class Total>(Total, DType wide) {
    std::shared_ptr<std::byte> before;
    for (Parts parts{call.outer, call.length, call.inner, true};; parts.length = parts.per_line()) {
      const bool is_last = parts.per_line() == 1;
      std::shared_ptr<std::byte> after = is_last ? nullptr : allocate_words(*stream_, parts.count());
      std::byte* const output = is_last ? call.output : after.get();
      if (finds_positions) {
        run(*stream_, FindExtremes<Total>{parts, call, reducer == Reducer::ArgMax, before.get(), output});
      } else {
        run(*stream_, FoldParts<Total>{parts, reducer, before ? before.get() : call.input, before ? wide : call.dtype,
                                       output, is_last ? call.dtype : wide});
      }
      if (is_last) return;
      before = std::move(after);
    }
  });
}

void GpuDevice::scan(const LineCall& call) {
  visit_total(call.dtype, [&]<class Total>(Total, DType wide) {
    const Parts parts{call.outer, call.length, call.inner, false};
    std::shared_ptr<std::byte> carries;
    if (parts.per_line() > 1) {
      carries = allocate_words(*stream_, parts.count());
      run(*stream_, FoldParts<Total>{parts, Reducer::Sum, call.input, call.dtype, carries.get(), wide});
      scan({wide, call.outer, parts.per_line(), call.inner, carries.get(), carries.get()});
    }
    run(*stream_, ScanParts<Total>{parts, call, carries.get()});
  });
}

void GpuDevice::argsort(const LineCall& call, bool descending) {
  visit_total(call.dtype, [&]<class Total>(Total, DType /*wide*/) {
    std::shared_ptr<std::byte> order;
    for (int64_t width = 1;; width *= 2) {
      const bool is_last = 2 * width >= call.length;
      auto merged = is_last ? nullptr : allocate_words(*stream_, call.outer * call.length * call.inner);
      run(*stream_, MergeRuns<Total>{call, descending, width, order.get(), is_last ? call.output : merged.get()});
      if (is_last) return;
      order = std::move(merged);
    }
  });
}

void GpuDevice::matmul(const MatmulCall& call) {
  if (is_floating(call.dtype)) return multiply_floats(call);
  run(*stream_, MultiplyIntegers{call});
}

// A refusal belongs to the op that caused it, so this waits for the answer.
void GpuDevice::check_indices(const IndexCall& call) {
  const Extent distinct = restricted(call.extent, call.index, true);
  const std::shared_ptr<std::byte> found = allocate_words(*stream_, 1);
  uint64_t first_bad = UINT64_MAX;
  stream_->copy(found.get(), &first_bad, sizeof(first_bad), cudaMemcpyHostToDevice);
  run(*stream_, FindBadIndex{distinct, call.index, call.table_size, reinterpret_cast<uint64_t*>(found.get())});
  stream_->download(&first_bad, found.get(), sizeof(first_bad));
  if (first_bad == UINT64_MAX) return;

  const int64_t offset = offsets_of(distinct, static_cast<int64_t>(first_bad), call.index)[0];
  int64_t index = 0;
  stream_->download(&index, reinterpret_cast<const int64_t*>(call.index.data) + offset, sizeof(index));
  refuse_index(index, call.table_size);
}

void GpuDevice::gather(const IndexCall& call) {
  check_indices(call);
  visit_width(call.table.dtype, [&]<class Word>(Word) { run(*stream_, Gather<Word>{call}); });
}

void GpuDevice::scatter_add(const IndexCall& call) {
  check_indices(call);
  const Extent across = restricted(call.extent, call.table, true);
  const Extent along = restricted(call.extent, call.table, false);
  visit_compute_type(call.table.dtype, [&]<class T>(T) { run(*stream_, ScatterAdd<T>{call, across, along}); });
}

}  // namespace shardsim::internal::cuda
