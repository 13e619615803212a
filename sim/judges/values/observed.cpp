#include "sim/judges/values/observed.hpp"

#include "sim/judges/values/assembly.hpp"

namespace shardsim::internal {

Observed::Observed(World& world, const Value& value, const Shards& shards) : value(value), shards(shards) {
  classes_ = shards.map != nullptr ? shards.map->slots : world.nobody();
  if (!value->is_placed()) return;
  classes_ = world.alike_groups(classes_, copies_of(world, value->spec()));
  wholes_ = value->wholes;
  if (!wholes_ || wholes_->from != shards.map) {
    value->wholes = wholes_ = std::make_shared<Wholes>(Wholes{shards.map, std::vector<Whole>(classes_->count())});
  }
}

Whole Observed::on(int rank) const {
  if (!wholes_) return {shards.on(rank)};
  Whole& whole = wholes_->by_class[classes_->class_of[rank]];
  if (!whole.value.defined()) whole = assemble(value->spec(), shards, rank);
  return whole;
}

}  // namespace shardsim::internal
