#include "sim/judges/rules/element_layout.hpp"

#include "core/layout/layout.hpp"

namespace shardsim::internal::rules {

void ElementLayout::assign(const Dims& mesh, const Dims& shape, const Placements& placements) {
  parts_.clear();
  meets_ = all_conditions;
  is_sharded_ = false;
  partial_ = Placement::replicate();
  divisor_ = 1;
  for (int d = 0; d < mesh.size(); ++d) {
    const Placement& placement = placements[d];
    if (placement.is_shard() && (placement.dim >= shape.size() || placement.dim < -shape.size())) return;
    is_sharded_ = is_sharded_ || placement.is_shard();
    if (placement.is_partial()) partial_ = placement;
    if (placement.is_partial(Reduction::Avg)) divisor_ *= static_cast<double>(mesh[d]);
  }
  const auto ranks = static_cast<int>(product(mesh));
  for (int rank = 0; rank < ranks; ++rank) {
    Part& part = parts_.emplace_back(Part{shape, 0, rank, 0, 0});
    int stride = 1;
    int pieces = 1;
    int first_of_run = rank;
    for (int d = mesh.size() - 1; d >= 0; --d) {
      const auto size = static_cast<int>(mesh[d]);
      const int coordinate = rank / stride % size;
      if (placements[d].is_replicate()) part.replica -= coordinate * stride;
      if (placements[d].is_partial()) {
        part.piece += coordinate * pieces;
        pieces *= size;
        if (part.next_piece == 0 && coordinate + 1 < size) part.next_piece = first_of_run + stride;
        first_of_run -= coordinate * stride;
      }
      stride *= size;
    }
  }
  if (is_sharded_) list_elements(mesh, shape, placements);
}

void ElementLayout::list_elements(const Dims& mesh, const Dims& shape, const Placements& placements) {
  const Layout layout(mesh, shape, placements);
  if (!layout.is_even()) meets_ &= ~only(Condition::Even);
  elements_.clear();
  for (int rank = 0; rank < std::ssize(parts_); ++rank) {
    Part& part = parts_[rank];
    const Dims coordinates = unravel(rank, mesh);
    part.shape = layout.local_shape(coordinates);
    part.start = elements_.size();
    if (product(part.shape) == 0) {
      meets_ &= ~only(Condition::Nonempty);
      continue;
    }
    // From the last dimension to the first, the block so far is repeated for each index that is held.
    elements_.resize(part.start + product(part.shape));
    int32_t* const block = &elements_[part.start];
    int64_t length = 1;
    int64_t stride = 1;
    for (int d = shape.size() - 1; d >= 0; --d) {
      int64_t copy = part.shape[d];
      const auto repeat = [&](Interval held) {
        for (int64_t index = held.end - 1; index >= held.begin; --index) {
          int32_t* const target = block + --copy * length;
          for (int64_t i = 0; i < length; ++i) target[i] = static_cast<int32_t>(block[i] + index * stride);
        }
      };
      if (part.shape[d] == shape[d]) {
        repeat({0, shape[d]});
      } else {
        const Intervals held = layout.held(d, coordinates);
        std::for_each(held.rbegin(), held.rend(), repeat);
      }
      length *= part.shape[d];
      stride *= shape[d];
    }
  }
}

double ElementLayout::wide_sum(std::span<const double> pieces) const {
  constexpr double headroom = 0x1p16;
  double total = 0;
  for (const double piece : pieces) total += piece / headroom;
  return total / divisor_ * headroom;
}

double ElementLayout::norm(std::span<const double> pieces) const {
  const double order = partial_.order == 0 ? 1 : partial_.order;  // A "0-norm" is a count, and counts add up.
  double dominant = std::abs(pieces.front());
  for (const double piece : pieces) {
    if (std::isnan(piece)) return piece;
    dominant = order > 0 ? std::max(dominant, std::abs(piece)) : std::min(dominant, std::abs(piece));
  }
  if (std::isinf(order) || dominant == 0 || std::isinf(dominant)) return dominant;
  double total = 0;
  for (const double piece : pieces) total += std::pow(std::abs(piece) / dominant, order);
  return dominant * std::pow(total, 1 / order);
}

int64_t ElementLayout::reduce(std::span<const int64_t> pieces, bool is_bool) const {
  if (partial_.reduction == Reduction::Max) return *std::ranges::max_element(pieces);
  if (partial_.reduction == Reduction::Min) return *std::ranges::min_element(pieces);
  const bool multiplies = partial_.reduction == Reduction::Product;
  uint64_t result = multiplies ? 1 : 0;
  for (const int64_t piece : pieces) result = multiplies ? result * piece : result + piece;
  return static_cast<int64_t>(is_bool ? std::min<uint64_t>(result, 1) : result);
}

}  // namespace shardsim::internal::rules
