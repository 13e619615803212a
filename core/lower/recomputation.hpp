#pragma once

#include <unordered_map>

#include "core/exec/code.hpp"
#include "core/exec/data_use.hpp"

namespace shardsim::internal {

/// The values that one backward makes again, so that the forward's need not be kept for it.
class Recomputation {
 public:
  /// `ranks` take the backward.
  Recomputation(Code& code, Ranks ranks) : code_(code), ranks_(ranks) {}

  /// From now on, `fresh` is read in place of `old` and its views.
  void refill(const Local& old, const Local& fresh);
  /// Puts the latest copy in place of each operand of a gradient kernel. If it is of a step in a recomputed `block`,
  /// that is first run again, as in PyTorch only up to the last value that is needed.
  void supply(const Kernel& kernel, Locals& operands, const Transcript* block);

 private:
  struct Progress {
    /// How many of the block's instructions must run for each register that it writes.
    std::unordered_map<const Register*, size_t> needed_for;
    size_t done = 0;
  };

  Progress& progress_of(const Transcript& block);
  Local latest(const Local& local) const;
  void emit_again(int index, const Instruction& instruction, const Transcript& block);

  Code& code_;
  Ranks ranks_;
  DataUses uses_;
  std::unordered_map<const Register*, Local> copies_;
  std::unordered_map<const Transcript*, Progress> progress_;
  /// By the index of the first Post or collective.
  std::unordered_map<int, std::shared_ptr<Message>> messages_;
  std::unordered_map<int, int> collectives_;
};

}  // namespace shardsim::internal
