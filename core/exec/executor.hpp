#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/exec/machine.hpp"
#include "core/exec/schedule.hpp"

namespace shardsim::internal {

/// A kernel's refusal of the values that it was given, such as an index out of range.
struct KernelRefusal {
  int index;
  int rank;
  std::string cause;
};

/// Carries out actions on a machine.
class Executor {
 public:
  Executor(Code& code, const Machine& machine) : code_(code), machine_(machine) {}

  void run(const Action& action);
  /// Makes the data of every register whole. Nothing but the executor may read any before this.
  void settle();

  /// The first refusal in this process. Its result was set to zero, so that other processes are not left waiting.
  std::optional<KernelRefusal> refusal;
  /// Keeps finished instructions, for code that will run again.
  bool keeps_instructions = false;

 private:
  void compute(const Turn& turn, const Kernel& kernel);
  void communicate(const Action& action, const Collective& collective);
  void receive(const Action& action, const Message& message);
  void observe(const Instruction& instruction);
  void release(const Turn& turn);
  void store(const Local& target, Shards shards);
  const Shards& data_of(const Local& local);

  Code& code_;
  const Machine& machine_;
  /// A register that ranks write one by one is merged once, when it is read, and not at each write.
  std::unordered_map<Local, std::vector<Shards>> unmerged_;
  /// They hold no data, only room, which spares a small computation two allocations.
  Tensors spare_operands_;
  std::vector<Shards> spare_results_;
};

}  // namespace shardsim::internal
