#pragma once

#include <functional>
#include <optional>
#include <string>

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

  /// The first refusal in this process. Its result was set to zero, so that other processes are not left waiting.
  std::optional<KernelRefusal> refusal;
  /// Keeps finished instructions, for code that will run again.
  bool keeps_instructions = false;
  /// If set, replaces each computed block.
  std::function<Tensor(const Tensor&)> disturb;

 private:
  void compute(const Turn& turn, const Kernel& kernel);
  void communicate(const Action& action, const Collective& collective);
  void receive(const Action& action, const Message& message);
  void observe(const Instruction& instruction);
  void store(Register& target, Shards shards);

  Code& code_;
  const Machine& machine_;
};

}  // namespace shardsim::internal
