#pragma once

#include <map>

#include "core/lower/lowering.hpp"
#include "sim/input/json/node.hpp"
#include "sim/input/repeat.hpp"

namespace shardsim::internal {

/// What a program's names stand for. Under `when`, one name may stand for different tensors on different ranks.
/// All methods are about the code's current ranks.
class Names {
 public:
  explicit Names(Lowering& lowering) : lowering_(lowering) {}

  /// The value of `{i}` in the names that are passed from now on.
  void set_index(std::optional<int> index) { index_ = index; }
  std::string resolved(const std::string& name) const { return with_index(name, index_); }

  void bind(const std::string& name, const Value& value);
  /// Throws InputError if some rank has no such tensor, and Fault if it is still being received.
  Value read(const Node& name);
  Value read(const std::string& name);
  bool has(const std::string& name) const { return bindings_.contains(resolved(name)); }

  /// Keeps a posted send or receive under `name`, until it is waited for.
  void hold(const std::string& name, Pending pending);
  /// Waits for all that is held under `name`, and binds what arrives. False if there is nothing.
  bool wait(const std::string& name);
  void wait_for_all();

  /// The registers that `name` stands for, on any ranks.
  Locals registers_of(const std::string& name) const;

  /// Cuts every tensor off from its history.
  void detach_all();

 private:
  struct Held {
    std::string name;
    Ranks ranks;
    Pending pending;
  };

  Lowering& lowering_;
  std::map<std::string, std::vector<std::pair<Ranks, Value>>> bindings_;
  std::vector<Held> held_;
  std::optional<int> index_;
};

}  // namespace shardsim::internal
