#pragma once

#include "core/lower/value.hpp"

namespace shardsim::internal {

/// A value as a check sees it: whole in each copy of its mesh if it is placed, else as each rank has it.
class Observed {
 public:
  Observed(World& world, const Value& value, const Shards& shards);

  /// Ranks of one class see the same. Those in a copy of the mesh that lacks a shard are left out.
  const Partition* classes() const { return classes_; }
  Whole on(int rank) const;

  const Value value;
  const Shards shards;

 private:
  const Partition* classes_;
  std::shared_ptr<Wholes> wholes_;
};

inline const Groups& copies_of(World& world, const Spec& spec) {
  return *world.groups(spec.mesh(), spec.mesh().all_dims());
}

}  // namespace shardsim::internal
