#pragma once

#include <algorithm>

#include "core/exec/code.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

/// What a run's results are compared with, which takes memory too.
enum class Comparison : uint8_t { None, ByShard, WithOneDevice };

/// Refuses code that would need more memory than the settings allow, before any of it is taken.
class MemoryGuard {
 public:
  MemoryGuard(const RunSettings& settings, int processes, Comparison comparison)
      : limit_(settings.max_memory),
        shares_slots_(settings.share_slots),
        processes_(processes),
        comparison_(comparison) {}

  /// Of a tensor inside an op, over all ranks, which no instruction shows. It counts in the next `admit`.
  void allow_for_scratch(double bytes) { scratch_bytes_ = std::max(scratch_bytes_, bytes); }
  void admit(const Code& code);
  /// What the code that was admitted last leaves of the limit.
  double spare_bytes() const { return spare_bytes_; }

 private:
  /// Of all ranks at once, with equal shards stored once. Where that is plainly harmless, it is a rougher bound.
  double shard_bytes(const Code& code) const;

  double limit_;
  bool shares_slots_;
  int processes_;
  Comparison comparison_;
  double scratch_bytes_ = 0;
  double spare_bytes_ = 0;
};

}  // namespace shardsim::internal
