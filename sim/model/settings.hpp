#pragma once

#include <cstdint>

namespace shardsim::internal {

/// What the command line says of how to run programs and redistributions.
struct RunSettings {
  /// Already mixed with the scenario's own.
  uint64_t seed = 0;
  /// Places, plans and checks the order, with no data.
  bool shapes_only = false;
  /// Off, nothing is compared with one device.
  bool reference = true;
  /// A run that is estimated to need more bytes is an input error.
  double max_memory = 16.0 * (1 << 30);
  /// Off, every rank stores and computes its own shard: the cross-check of sharing.
  bool share_slots = true;
  /// Also keeps what a report draws. No verdict depends on it.
  bool pictures = false;
  /// Makes a failure of a claim, or with `shapes_only` a forced rule, that is not proved.
  bool require_proof = false;
};

}  // namespace shardsim::internal
