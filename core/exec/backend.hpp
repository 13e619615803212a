#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/exec/instruction.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {

/// A contiguous buffer that goes from one owner to another. An end that is in another process is abstract.
struct Transfer {
  int from;
  int to;
  Tensor source;
  Tensor target;
};

/// One group's call of a library's own collective. Buffers are flat and contiguous, of one dtype, and of equal
/// length on all members; those of another process are abstract. With n members, `receive` is n times as long as
/// `send` for an all-gather, and `send` n times as long as `receive` for a reduce-scatter.
struct GroupCall {
  /// One for each member, in the group's order.
  std::vector<int> owners;
  Tensors send;
  Tensors receive;
  /// The member that a broadcast is from.
  int source = 0;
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

  /// Whether the library's own collective gives the simulator's result, up to the order of a sum. Asked only where
  /// every rank has an owner to itself, and never of a half type to be reduced. Otherwise `exchange` serves.
  virtual bool has_collective(CollectiveKind /*kind*/, Fold /*fold*/, DType /*dtype*/) const { return false; }
  /// Every process is given all the groups, also those that it has no member of. A barrier has no buffers.
  virtual void collective(CollectiveKind /*kind*/, Fold /*fold*/, std::span<const GroupCall> /*groups*/,
                          std::string_view what) {
    throw BackendError(name() + " has no collective of its own for " + std::string(what));
  }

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

struct BackendOptions {
  /// How long a collective may take on a backend that can hang.
  double timeout_seconds = 60;
};

/// What a backend that is loaded at run time exports, with C linkage, as `shardsim_open_backend` and
/// `shardsim_describe_backend`. The first gives a new backend that runs host work on `host`, or throws BackendError
/// with the reason; the second writes a line of versions and devices, and says whether it could be opened.
using OpenBackend = Backend*(Device* host, const BackendOptions& options);
using DescribeBackend = bool(std::string& description);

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
