#pragma once

#include <map>
#include <unordered_map>

#include "core/lower/lowering.hpp"

namespace shardsim::internal {

/// What a program's names stand for. Under `when`, one name may stand for different tensors on different ranks.
/// The methods are about the code's current ranks, and their cost does not grow with what other ranks have named.
class Names {
 public:
  Names(Code& code, Lowering& lowering) : code_(code), lowering_(lowering) {}

  void bind(const std::string& name, const Value& value);
  /// Refuses a name that some rank has no tensor for.
  Value read(const std::string& name);
  bool has(const std::string& name) const { return bindings_.contains(name); }

  /// The current ranks on which `name` stands for `value`, or if that is null for anything.
  Ranks holders(const std::string& name, const Value& value = nullptr) const;
  void forget(const std::string& name);

  /// The registers that `name` stands for, on any ranks.
  Locals registers_of(const std::string& name) const;
  /// Cuts every tensor off from its history.
  void detach_all();

 private:
  using Versions = std::vector<std::pair<Ranks, Value>>;
  /// A value of few ranks is filed under each of them, and hides any wide one there. So few wide ones can be left.
  struct Binding {
    Versions wide;
    std::map<int, Value> narrow;
  };

  void take_ranks_from(Binding& binding) const;
  /// No two share a rank.
  Versions versions_on(Ranks ranks, const Binding& binding) const;

  Code& code_;
  Lowering& lowering_;
  std::unordered_map<std::string, Binding> bindings_;
};

}  // namespace shardsim::internal
