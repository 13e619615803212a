#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host {
namespace {

VectorKernels widest_kernels() {
#ifdef SHARDSIM_WIDE_KERNELS
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return avx512::kernels();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2::kernels();
#endif
  return baseline::kernels();
}

}  // namespace

const VectorKernels& vector_kernels() {
  static const VectorKernels kernels = widest_kernels();
  return kernels;
}

}  // namespace shardsim::internal::host
