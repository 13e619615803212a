#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor/math.hpp"

namespace shardsim::internal {

/// A contiguous buffer that goes from one owner to another. An end that is in another process is abstract.
struct Transfer {
  int from;
  int to;
  Tensor source;
  Tensor target;
};

/// Where ranks live. An *owner* is a device that holds a block of ranks: the one host of the simulator, an MPI
/// process, or a GPU. Every process knows all ranks' shapes, and makes the same calls in the same order. Whatever
/// fails, or takes too long, throws BackendError.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual int owner_count() const { return 1; }
  /// Null for an owner in another process.
  virtual Device* device(int owner) = 0;
  /// Where this process keeps the one-device reference.
  virtual Device* host() = 0;
  /// `what` names the collective, for errors.
  virtual void exchange(std::span<const Transfer> transfers, std::string_view what) = 0;

  /// Process 0 has owner 0, runs the checks and prints the report.
  virtual int process() const { return 0; }
  virtual int process_count() const { return 1; }
  /// Gives every process the `text` of each.
  virtual std::vector<std::string> share(const std::string& text, std::string_view /*what*/) { return {text}; }

  /// Ranks are dealt in blocks; owners past the last rank get none.
  int owner_of(int rank, int world_size) const {
    const int64_t owners = std::min(owner_count(), world_size);
    return static_cast<int>(rank * owners / world_size);
  }
};

/// All ranks on one host device, which it does not own.
class HostBackend final : public Backend {
 public:
  explicit HostBackend(Device* device) : device_(device) {}

  std::string name() const override { return "sim"; }
  Device* device(int /*owner*/) override { return device_; }
  Device* host() override { return device_; }
  void exchange(std::span<const Transfer> transfers, std::string_view /*what*/) override {
    for (const Transfer& transfer : transfers) copy_into(transfer.target, transfer.source);
  }

 private:
  Device* device_;
};

}  // namespace shardsim::internal
