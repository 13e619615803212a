#pragma once

#include <map>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "core/exec/instruction.hpp"

namespace shardsim::internal {

/// A fault of the program that is found from shapes alone, and that it cannot go on after.
class Fault : public std::runtime_error {
 public:
  Fault(const char* kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  /// One of the format's failure kinds.
  const char* kind() const { return kind_; }

 private:
  const char* kind_;
};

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

  /// Emits a Post, and pairs it off: between two ranks, the n-th send on a channel meets the n-th receive on it.
  /// `channels` is by rank, or empty for channel 0.
  void post(const std::shared_ptr<Message>& message, Locals inputs, const std::vector<int>& channels = {});

  bool has_unpaired_messages() const { return !unpaired_.empty(); }

  World& world;
  Ranks ranks;
  int step = 0;
  std::vector<Instruction> instructions;

 private:
  /// The ends that wait for a partner, by sender, receiver and channel. Those of one key are all of one kind.
  std::map<std::tuple<int, int, int>, std::vector<std::shared_ptr<Message>>> unpaired_;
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
