#include "core/proof/reshaping.hpp"

namespace shardsim::internal::proof {

using formula::Extent;

Extent LocalSizes::of(const Extent& size, const Sharing& sharing, bool counts_runs) {
  const std::tuple key(size, sharing.blocks, sharing.run, counts_runs);
  const auto number =
      std::find(keys_.begin() + static_cast<int64_t>(first_of_mesh_dim_), keys_.end(), key) - keys_.begin();
  // These count down from the last symbol, and a formula's own stay in the lower half.
  if (number >= 0x8000) throw formula::NoFormula("it has too many distinct sizes");
  if (number == std::ssize(keys_)) keys_.push_back(key);
  return Extent::of(static_cast<Extent::Symbol>(0xFFFF - number));
}

std::optional<Sharing> Reshaping::follow(const Sharing& sharing, int dim, bool are_even, LocalSizes& local,
                                         const std::function<bool(const Extent&)>& divides_evenly) {
  const auto outside = [](const formula::Extents& shape, int middle) {
    return std::pair(formula::product_of(std::span(shape).first(middle)),
                     formula::product_of(std::span(shape).subspan(middle + 1)));
  };
  const auto [outer, inner] = outside(before_, sharing.dim);
  const auto [new_outer, new_inner] = outside(after_, dim);
  if (outer * inner == 0 || new_outer * new_inner == 0) return std::nullopt;
  Extent& size = before_[sharing.dim];
  if (outer == new_outer && inner == new_inner) {
    size = after_[dim] = local.of(size, sharing, false);
    return Sharing{dim, sharing.blocks, sharing.run};
  }

  // Blocks of unequal lengths are no pattern that another shape could have.
  if (!are_even && !size.over(sharing.blocks * sharing.run)) return std::nullopt;
  const std::optional<Extent> blocks = (outer * sharing.blocks).over(new_outer);
  if (!blocks) return std::nullopt;
  if (const std::optional<Extent> run = (inner * sharing.run).over(new_inner)) {
    const Extent runs = local.of(size, sharing, true);
    size = sharing.blocks * sharing.run * runs;
    after_[dim] = *blocks * *run * runs;
    return Sharing{dim, *blocks, are_even ? 1 : *run};
  }
  if (!are_even || !divides_evenly(*blocks)) return std::nullopt;
  Sharing result{dim, *blocks, 1};
  const Extent runs = local.of(after_[dim], result, true);
  const std::optional<Extent> finer = new_inner.over(inner);
  size = finer ? sharing.blocks * *finer * runs : local.of(size, sharing, false);
  after_[dim] = *blocks * runs;
  return result;
}

}  // namespace shardsim::internal::proof
