#include "core/tensor/host/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <list>
#include <mutex>
#include <new>

namespace shardsim::internal::host {
namespace {

constexpr size_t smallest_reused = size_t{128} << 10U;
constexpr size_t huge_page = size_t{2} << 20U;
constexpr size_t cache_line = 64;

template <size_t Size>
std::shared_ptr<std::byte> allocate_inline() {
  struct Block {
    Block() {}  // NOLINT(modernize-use-equals-default): a defaulted one would have the bytes zeroed.
    alignas(8) std::array<std::byte, Size> bytes;
  };
  auto block = std::make_shared<Block>();
  std::byte* const bytes = block->bytes.data();
  return {std::move(block), bytes};
}

/// Keeps freed buffers, as the first write to fresh memory is several times slower. It never lets the memory held
/// pass the most that was in use at once by more than a quarter, or `slack`.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (const Buffer& buffer : idle_) std::free(buffer.data);
  }

  std::byte* take(size_t size) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(idle_, size, &Buffer::size);
    std::byte* data = nullptr;
    if (found != idle_.end()) {
      data = found->data;
      idle_.erase(found);
    } else {
      const size_t peak = std::max(peak_, used_ + size);
      while (!idle_.empty() && held_ + size > peak + std::max(peak / 4, slack)) free_oldest();
      data = fresh(size);
      held_ += size;
    }
    used_ += size;
    peak_ = std::max(peak_, used_);
    return data;
  }

  void give_back(std::byte* data, size_t size) {
    const std::lock_guard lock(mutex_);
    used_ -= size;
    idle_.push_front({data, size});
    while (held_ - used_ > most_idle) free_oldest();
  }

 private:
  struct Buffer {
    std::byte* data;
    size_t size;
  };
  static constexpr size_t slack = size_t{32} << 20U;
  static constexpr size_t most_idle = size_t{2} << 30U;

  static std::byte* fresh(size_t size) {
    void* data = nullptr;
    if (posix_memalign(&data, size >= 2 * huge_page ? huge_page : cache_line, size) != 0) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (size >= 2 * huge_page) madvise(data, size, MADV_HUGEPAGE);  // Only a hint, so a failure is harmless.
#endif
    return static_cast<std::byte*>(data);
  }

  void free_oldest() {
    std::free(idle_.back().data);
    held_ -= idle_.back().size;
    idle_.pop_back();
  }

  std::mutex mutex_;
  std::list<Buffer> idle_;
  size_t used_ = 0;
  size_t held_ = 0;
  size_t peak_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  if (bytes <= 64) return allocate_inline<64>();
  if (bytes <= 256) return allocate_inline<256>();
  if (bytes <= 960) return allocate_inline<960>();
  if (bytes < smallest_reused) {
    return {static_cast<std::byte*>(::operator new(bytes)), [](std::byte* data) { ::operator delete(data); }};
  }
  // Each buffer keeps the pool alive, as a static tensor may outlive this pointer.
  static const auto shared_pool = std::make_shared<Pool>();
  // Sixteen sizes an octave let near sizes share buffers.
  const size_t unit = std::bit_floor(bytes) / 16;
  const size_t size = (bytes + unit - 1) / unit * unit;
  return {shared_pool->take(size), [pool = shared_pool, size](std::byte* data) { pool->give_back(data, size); }};
}

}  // namespace shardsim::internal::host
