#pragma once

#include "core/lower/value.hpp"

namespace shardsim::internal {

/// A value as a check sees it: whole in each copy of its mesh if it is placed, else as each rank has it.
class Observed {
 public:
  Observed(World& world, const Value& value, Shards all);

  /// Ranks of one class see the same. Those in a copy of the mesh that lacks a shard are left out.
  const Partition* classes() const { return classes_; }
  Whole on(int rank) const;
  Tensor value_on(int rank) const;
  /// As `on`. If the shards hold just what `likely` does, that is the answer, which spares a large copy.
  Whole on(int rank, const Tensor& likely) const;

  const Value value;
  const Shards shards;

 private:
  const Whole& whole_on(int rank) const;

  const Partition* classes_;
  std::shared_ptr<Wholes> wholes_;
};

inline const Groups& copies_of(World& world, const Spec& spec) {
  return *world.groups(spec.mesh(), spec.mesh().all_dims());
}

}  // namespace shardsim::internal
