#pragma once

#include "tests/support/random_program_builder.hpp"

namespace shardsim::internal::generated {

/// Per-rank code along one mesh dimension. Along the others the tensors are replicas.
class Section {
 public:
  Section(Builder& builder, int64_t mesh_dim) : b_(builder), mesh_dim_(static_cast<int>(mesh_dim)) {}

  Placements placed(const Placement& placement) const {
    Placements placements(b_.mesh_shape.size());
    placements[mesh_dim_] = placement;
    return placements;
  }
  int64_t ranks() const { return b_.mesh_shape[mesh_dim_]; }
  JsonMembers along(JsonMembers args = {}) const {
    args.emplace_back("mesh_dim", json_quote(std::to_string(mesh_dim_)));
    return args;
  }

  std::string to_local(const Variable& x, const Placement& placement, bool has_pending_gradient = false) {
    return b_.step("to_local", {b_.redistribute(x, placed(placement)).name}, gradient(has_pending_gradient));
  }
  /// The result must be `twin`, which placed ops have computed.
  Variable from_local(const std::string& local, const Placement& placement, Variable twin,
                      bool has_pending_gradient = false) {
    JsonMembers args = gradient(has_pending_gradient);
    args.insert(args.end(), {{"placements", placements_json(placed(placement))}, {"shape", to_string(twin.shape())}});
    twin.name = b_.step("from_local", {local}, args, {{"expect", json_object({{"equals", json_quote(twin.name)}})}});
    return b_.results.emplace_back(twin);
  }

 private:
  JsonMembers gradient(bool is_pending) const {
    if (!is_pending) return {};
    return {{"grad_placements", placements_json(placed(Placement::partial()))}};
  }

  Builder& b_;
  int mesh_dim_;
};

}  // namespace shardsim::internal::generated
