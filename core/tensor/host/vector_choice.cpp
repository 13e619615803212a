#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host {
namespace {

VectorKernels widest_kernels() {
#ifdef SHARDSIM_WIDE_KERNELS
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return avx512_kernels();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2_kernels();
#endif
  return baseline_kernels();
}

}  // namespace

const VectorKernels& vector_kernels() {
  static const VectorKernels kernels = widest_kernels();
  return kernels;
}

}  // namespace shardsim::internal::host
