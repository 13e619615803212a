#pragma once

#include <list>
#include <map>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "core/exec/instruction.hpp"

namespace shardsim::internal {

/// A fault of the program, and no bad input: some rank's tensor has a shape that the program cannot go on with.
class ShapeMismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Copies of instructions, each with its index. An instruction that has run lets go of its registers, and these do not.
using Transcript = std::vector<std::pair<int, Instruction>>;

/// A growing list of instructions.
class Code {
 public:
  explicit Code(World& world) : world(world), ranks(world.everyone()) {}

  /// A register on the current ranks.
  Local make(DType dtype, std::shared_ptr<const Shapes> shapes, int sharing = 1) const {
    return std::make_shared<Register>(Register{dtype, ranks, std::move(shapes), sharing});
  }

  /// Appends for the current ranks and step.
  void emit(Instruction::Work&& work, Locals inputs, Locals outputs);

  /// Emits the load of a register that has so far been put off, if it has.
  void load_if_deferred(const Local& local);

  /// Emits a Post, and pairs it off: between two ranks of a group, the n-th send on a channel meets the n-th receive on
  /// it. A rank with none of `channels` uses the usual one.
  void post(const std::shared_ptr<Message>& message, Locals inputs, const ByRank& channels = {});

  bool has_unpaired_messages() const { return !unpaired_.empty(); }

  World& world;
  Ranks ranks;
  int step = 0;
  std::vector<Instruction> instructions;
  /// While it is set, all that is emitted but checks is added to it.
  std::shared_ptr<Transcript> transcript;

 private:
  /// The ends that wait for a partner, by group, sender, receiver and channel. Those of one key are all of one kind.
  std::map<std::tuple<int, int, int, int>, std::list<std::shared_ptr<Message>>> unpaired_;
};

/// Sets the ranks that code is emitted for, until it goes out of scope.
class OnRanks {
 public:
  OnRanks(Code& code, Ranks ranks) : code_(code), before_(std::exchange(code.ranks, ranks)) {}
  OnRanks(const OnRanks&) = delete;
  OnRanks& operator=(const OnRanks&) = delete;
  ~OnRanks() { code_.ranks = before_; }

 private:
  Code& code_;
  Ranks before_;
};

}  // namespace shardsim::internal
