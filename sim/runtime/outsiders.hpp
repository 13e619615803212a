#pragma once

#include <string>
#include <unordered_map>

#include "core/exec/world.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// A mesh may leave some ranks out. Such *outsiders* hold nothing of a tensor on it, or of what is made of one, and
/// skip the steps that need it.
class Outsiders {
 public:
  explicit Outsiders(World& world) : world_(world) {}

  Ranks of(const std::string& name) const;
  /// The name has been assigned on `ranks`, of which only the `holders` have a value.
  void note(const std::string& name, Ranks ranks, Ranks holders);
  /// Those of `ranks` that have a part in the step. Throws Refusal if none has.
  Ranks takers_of(const Step& step, Ranks ranks) const;

 private:
  Ranks holding_operands(const Step& step, Ranks ranks) const;

  World& world_;
  std::unordered_map<std::string, Ranks> by_name_;
};

}  // namespace shardsim::internal
