#pragma once

#include "core/tensor/functors/bitwise.hpp"
#include "core/tensor/functors/nary.hpp"
#include "core/tensor/functors/unary.hpp"

namespace shardsim::internal {
namespace functors {

template <class... A, class... B>
List<A..., B...> joined(List<A...>, List<B...>);

template <class F, class... Members>
constexpr int position(List<Members...> /*list*/) {
  int index = 0;
  static_cast<void>(((std::is_same_v<F, Members> || (++index, false)) || ...));
  return index;
}

}  // namespace functors

/// Each device instantiates its table of map kernels from this list, and the registry its pointwise ops.
using Functors = decltype(functors::joined(functors::joined(functors::Unary{}, functors::Nary{}), functors::Bitwise{}));

template <class F>
inline constexpr int functor_id = functors::position<F>(Functors{});

}  // namespace shardsim::internal
