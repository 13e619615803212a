#pragma once

#include <string>
#include <unordered_map>
#include <utility>

#include "sim/judges/footprint.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Learns from a program's names what its tensors are for.
class NamedRoles {
 public:
  void declared(const TensorDeclaration& tensor, const Local& local) {
    first_versions_[tensor.name] = latest_versions_[tensor.name] = local;
    roles_[local].role = tensor.requires_grad ? Role::Parameter : Role::Input;
    if (tensor.requires_grad)
      by_name_.insert({{tensor.name, Role::Parameter}, {tensor.name + ".grad", Role::Gradient}});
  }

  /// Of the other declared tensors, the optimiser's state is those that are updated after the last backward.
  void assigned(const std::string& name, const Local& local, bool follows_backwards) {
    const auto first = first_versions_.find(name);
    if (follows_backwards && first != first_versions_.end() && by_name_.try_emplace(name, Role::State).second)
      roles_[first->second].role = Role::State;
    const auto known = by_name_.find(name);
    if (known == by_name_.end()) return;
    const auto latest = latest_versions_.find(name);
    roles_[local] = {known->second, latest != latest_versions_.end() ? std::exchange(latest->second, local) : nullptr};
  }

  const Roles& roles() const { return roles_; }

 private:
  std::unordered_map<std::string, Local> first_versions_;
  std::unordered_map<std::string, Local> latest_versions_;
  std::unordered_map<std::string, Role> by_name_;
  Roles roles_;
};

}  // namespace shardsim::internal
