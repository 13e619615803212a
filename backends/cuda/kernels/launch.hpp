#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <variant>

#include "backends/cuda/kernels/indexing.hpp"
#include "backends/cuda/kernels/lines.hpp"
#include "backends/cuda/kernels/maps.hpp"

namespace shardsim::internal::cuda {

using Body =
    std::variant<Map<float>, Map<double>, Map<int64_t>, Move<uint8_t>, Move<uint16_t>, Move<uint32_t>, Move<uint64_t>,
                 Move<WidestWord>, FoldParts<double>, FoldParts<int64_t>, FindExtremes<double>, FindExtremes<int64_t>,
                 ScanParts<double>, ScanParts<int64_t>, MergeRuns<double>, MergeRuns<int64_t>, MultiplyIntegers,
                 FindBadIndex, Gather<uint8_t>, Gather<uint16_t>, Gather<uint32_t>, Gather<uint64_t>, ScatterAdd<float>,
                 ScatterAdd<double>, ScatterAdd<int64_t>>;

inline constexpr unsigned block_threads = 256;

/// Enough blocks to fill the largest GPU a few times over. Past that, each thread takes several indices.
inline unsigned blocks_for(int64_t count) {
  constexpr int64_t most_blocks = 4096;
  return static_cast<unsigned>(std::min((count + block_threads - 1) / block_threads, most_blocks));
}

/// All that one thread of the grid does.
template <class Kind, class Memory>
SHARDSIM_HOST_DEVICE void run_thread(const Kind& body, int64_t count, unsigned blocks, unsigned block, unsigned thread,
                                     Memory& memory) {
  const int64_t step = int64_t{blocks} * block_threads;
  for (int64_t index = int64_t{block} * block_threads + thread; index < count; index += step) body(index, memory);
}

/// Queues a body on a stream of the current GPU. It is the only function that nvcc compiles.
cudaError_t launch(const Body& body, cudaStream_t stream);

}  // namespace shardsim::internal::cuda
