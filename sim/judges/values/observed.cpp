#include "sim/judges/values/observed.hpp"

#include "sim/judges/values/assembly.hpp"

namespace shardsim::internal {

Observed::Observed(World& world, const Value& value, Shards all) : value(value), shards(std::move(all)) {
  classes_ = shards.map != nullptr ? shards.map->slots : world.nobody();
  if (!value->is_placed()) return;
  classes_ = world.alike_groups(classes_, copies_of(world, value->spec()));
  wholes_ = value->wholes;
  if (!wholes_ || wholes_->from != shards.map) {
    value->wholes = wholes_ = std::make_shared<Wholes>(Wholes{shards.map, std::vector<Whole>(classes_->count())});
  }
}

Whole Observed::on(int rank) const { return wholes_ ? whole_on(rank) : Whole{shards.on(rank)}; }

Tensor Observed::value_on(int rank) const { return wholes_ ? whole_on(rank).value : shards.on(rank); }

const Whole& Observed::whole_on(int rank) const {
  Whole& whole = wholes_->by_class[classes_->class_of[rank]];
  if (!whole.value.defined()) whole = assemble(value->spec(), shards, rank);
  return whole;
}

Whole Observed::on(int rank, const Tensor& likely) const {
  // The shards of one block are joined in less time than it takes to look at each.
  if (wholes_ && shards.blocks.size() > 1 && likely.is_contiguous()) {
    Tensor& whole = wholes_->by_class[classes_->class_of[rank]].value;
    if (!whole.defined() && is_assembled_in(likely, value->spec(), shards, rank)) whole = likely;
  }
  return on(rank);
}

}  // namespace shardsim::internal
