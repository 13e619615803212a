// A functor's loop sees only dense arrays of its compute type. Other operands pass through small tiles, so the code
// grows with functors plus dtypes, not with their product.
#include <span>

#include "core/tensor/element.hpp"
#include "core/tensor/functors/all.hpp"
#include "core/tensor/host/cursor.hpp"
#include "core/tensor/host/kernels.hpp"
#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host {
namespace {

constexpr int64_t tile_size = 512;
/// A row this long is worth tiles of its own, which can then point into the operands.
constexpr int64_t long_row = 64;

template <class T>
using Loop = void (*)(int derivative, const T* const* inputs, T* output, int64_t count);

template <class F, class T, size_t... I>
void value_loop(int /*derivative*/, const T* const* inputs, T* output, int64_t count) {
  const std::array<const T*, sizeof...(I)> in{inputs[I]...};
  for (int64_t i = 0; i < count; ++i) output[i] = F::value(in[I][i]...);
}

template <class F, class T, size_t... I>
void gradient_loop(int derivative, const T* const* inputs, T* output, int64_t count) {
  const T* const grads = inputs[0];
  const std::array<const T*, sizeof...(I)> in{inputs[I + 1]...};
  for (int64_t i = 0; i < count; ++i) output[i] = functors::gradient_of<F>(derivative, grads[i], in[I][i]...);
}

template <class T>
struct Loops {
  Loop<T> value = nullptr;
  Loop<T> gradient = nullptr;
};

template <class F, class T, size_t... I>
constexpr Loops<T> loops_of(std::index_sequence<I...> /*operands*/) {
  Loops<T> loops;
  if constexpr (std::is_floating_point_v<T> || functors::takes_integers<F>) loops.value = value_loop<F, T, I...>;
  if constexpr (std::is_floating_point_v<T> && functors::has_gradient<F>) loops.gradient = gradient_loop<F, T, I...>;
  return loops;
}

template <class T, class... F>
auto make_loops(functors::List<F...> /*list*/) {
  std::array loops{loops_of<F, T>(std::make_index_sequence<functors::arity<F>>{})...};
  if constexpr (std::is_same_v<T, float>) {
    const VectorKernels& fast = vector_kernels();
    loops[functor_id<functors::Exp>].value = fast.exp;
    loops[functor_id<functors::Erf>].value = fast.erf;
    loops[functor_id<functors::Tanh>].value = fast.tanh;
    loops[functor_id<functors::Sigmoid>].value = fast.sigmoid;
    loops[functor_id<functors::Silu>] = {fast.silu, fast.silu_gradient};
    loops[functor_id<functors::Gelu>] = {fast.gelu, fast.gelu_gradient};
    loops[functor_id<functors::GeluTanh>].value = fast.gelu_tanh;
  }
  return loops;
}

template <class To, class From>
void convert_run(To* target, int64_t target_step, const From* source, int64_t source_step, int64_t count) {
  if (target_step == 1 && source_step == 1) {
    for (int64_t i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
  } else if (target_step == 1 && source_step == 0) {
    std::fill_n(target, count, convert<To>(*source));
  } else {
    for (int64_t i = 0; i < count; ++i) target[i * target_step] = convert<To>(source[i * source_step]);
  }
}

template <class T>
void load(const View& view, Cursor cursor, T* tile) {
  visit_dtype(view.dtype, [&]<class Stored>(Stored) {
    for (; !cursor.done(); cursor.next()) {
      convert_run(tile, 1, cursor.start<Stored>(view), cursor.step(view), cursor.length());
      tile += cursor.length();
    }
  });
}

template <class T>
void store(const View& view, Cursor cursor, const T* tile) {
  visit_dtype(view.dtype, [&]<class Stored>(Stored) {
    for (; !cursor.done(); cursor.next()) {
      convert_run(cursor.start<Stored>(view), cursor.step(view), tile, 1, cursor.length());
      tile += cursor.length();
    }
  });
}

bool is_dense(const View& view, const Extent& extent) {
  int64_t step = 1;
  for (int d = extent.ndim - 1; d >= 0; step *= extent.sizes[d--]) {
    if (view.strides[d] != step) return false;
  }
  return true;
}

template <class T>
void map_range(const MapCall& call, int64_t begin, int64_t end) {
  static const auto loops = make_loops<T>(Functors{});
  const Loop<T> loop = call.derivative < 0 ? loops[call.functor].value : loops[call.functor].gradient;
  const Extent& extent = call.extent;
  alignas(64) std::array<std::array<T, tile_size>, most_map_inputs + 1> tiles;
  std::array<const T*, most_map_inputs> inputs{};
  for (int i = 0; i < call.input_count; ++i) {
    const View& view = call.inputs[i];
    if (view.data != nullptr) continue;
    const T constant = std::is_integral_v<T> ? static_cast<T>(view.integer) : convert<T>(view.real);
    std::fill_n(tiles[i].data(), std::min(tile_size, end - begin), constant);
    inputs[i] = tiles[i].data();
  }
  const auto is_line = [&](const View& view) {
    return view.data == nullptr || (view.dtype == call.compute && view.strides[0] == 1);
  };
  const std::span operands(call.inputs.data(), call.input_count);
  // Most calls need no cursor, and on a small shard one costs as much as the arithmetic.
  if (extent.ndim == 1 && is_line(call.output) && std::ranges::all_of(operands, is_line)) {
    for (; begin < end; begin += tile_size) {
      for (int i = 0; i < call.input_count; ++i) {
        if (operands[i].data != nullptr) inputs[i] = reinterpret_cast<const T*>(operands[i].data) + begin;
      }
      loop(call.derivative, inputs.data(), reinterpret_cast<T*>(call.output.data) + begin,
           std::min(tile_size, end - begin));
    }
  }
  while (begin < end) {
    int64_t count = std::min(tile_size, end - begin);
    if (extent.sizes[extent.ndim - 1] >= long_row) count = Cursor(extent, begin, begin + count).length();
    const Cursor cursor(extent, begin, begin + count);
    const auto is_direct = [&](const View& view) {
      return view.dtype == call.compute && (cursor.length() == count ? cursor.step(view) == 1 : is_dense(view, extent));
    };
    for (int i = 0; i < call.input_count; ++i) {
      const View& view = call.inputs[i];
      if (view.data == nullptr) continue;
      inputs[i] = is_direct(view) ? cursor.start<T>(view) : tiles[i].data();
      if (inputs[i] == tiles[i].data()) load(view, cursor, tiles[i].data());
    }
    if (is_direct(call.output)) {
      loop(call.derivative, inputs.data(), cursor.start<T>(call.output), count);
    } else {
      loop(call.derivative, inputs.data(), tiles.back().data(), count);
      store(call.output, cursor, tiles.back().data());
    }
    begin += count;
  }
}

}  // namespace

void map(const MapCall& call, const Tasks& tasks) {
  const View& source = call.inputs[0];
  if (call.functor == functor_id<functors::Copy> && source.data != nullptr && source.dtype == call.output.dtype)
    return copy(call, tasks);
  tasks.run(call.extent.count, 1, [&](int64_t begin, int64_t end) {
    visit_compute_type(call.compute, [&]<class T>(T) { map_range<T>(call, begin, end); });
  });
}

}  // namespace shardsim::internal::host
