#pragma once

#include "backends/cuda/kernels/access.hpp"
#include "core/tensor/functors/all.hpp"

namespace shardsim::internal::cuda {

/// One kernel for each compute type serves every functor. Inputs that are unused or constant have zero strides.
template <class T>
struct Map {
  MapCall call;

  int64_t count() const { return call.extent.count; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    run(index, memory, std::make_index_sequence<most_map_inputs>{});
  }

 private:
  using Operands = std::array<T, most_map_inputs>;

  template <class Memory, size_t... I>
  SHARDSIM_HOST_DEVICE void run(int64_t index, Memory& memory, std::index_sequence<I...> /*inputs*/) const {
    const auto offsets = offsets_of(call.extent, index, call.output, call.inputs[I]...);
    const Operands operands{operand(memory, call.inputs[I], offsets[I + 1])...};
    store(memory, call.output.data, call.output.dtype, offsets[0], choose(operands, Functors{}));
  }

  template <class Memory>
  SHARDSIM_HOST_DEVICE static T operand(Memory& memory, const View& view, int64_t offset) {
    if (view.data != nullptr) return load<T>(memory, view.data, view.dtype, offset);
    return std::is_integral_v<T> ? static_cast<T>(view.integer) : convert<T>(view.real);
  }

  template <class... F>
  SHARDSIM_HOST_DEVICE T choose(const Operands& operands, functors::List<F...> /*list*/) const {
    T result = 0;
    static_cast<void>(((call.functor == functor_id<F> &&
                        (result = evaluate<F>(operands, std::make_index_sequence<functors::arity<F>>{}), true)) ||
                       ...));
    return result;
  }

  /// Calls are checked before they get here, so the combinations that give 0 never run.
  template <class F, size_t... I>
  SHARDSIM_HOST_DEVICE T evaluate(const Operands& operands, std::index_sequence<I...> /*operands*/) const {
    if constexpr (std::is_floating_point_v<T> && functors::has_gradient<F>) {
      if (call.derivative >= 0) return functors::gradient_of<F>(call.derivative, operands[0], operands[I + 1]...);
    }
    if constexpr (std::is_floating_point_v<T> || functors::takes_integers<F>) {
      return F::value(operands[I]...);
    } else {
      return 0;
    }
  }
};

/// The most that a thread moves in one instruction.
struct alignas(16) WidestWord {
  uint64_t low;
  uint64_t high;
};

/// A strided copy. Sizes and strides are in words.
template <class Word>
struct Move {
  Extent extent;
  View target;
  View source;

  int64_t count() const { return extent.count; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const auto offsets = offsets_of(extent, index, target, source);
    write_at(memory, target.data, offsets[0], read_at<Word>(memory, source.data, offsets[1]));
  }
};

}  // namespace shardsim::internal::cuda
