#include "sim/judges/training/constants.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <set>

namespace shardsim::internal::training {
namespace {

/// For a vector that runs along `dim` of the located tensor `guide`, as a bias does along its weight's rows: the same
/// indices of the target that `target_for` gives for each of the guide's.
template <class TargetFor>
Location along(const ReferenceModel& reference, const Location& guide, const Dims& guide_shape, int dim,
               const TargetFor& target_for) {
  int64_t stride = 1;
  for (int later = dim + 1; later < guide_shape.size(); ++later) stride *= guide_shape[later];
  Location location;
  for (int64_t index = 0; index < guide_shape[dim]; ++index) {
    const std::optional<Stretch> there = element_at(guide, index * stride);
    const int target = there ? target_for(there->target) : -1;
    if (target < 0) return {};
    const Dims& whole = reference.shape_of(there->target);
    if (whole.size() != guide_shape.size() || !(reference.shape_of(target) == Dims{whole[dim]})) return {};
    append(location, {target, index, unravel(there->position, whole)[dim], 1});
  }
  return location;
}

std::optional<int> index_in(std::string_view word) {
  int index = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), index);
  return error == std::errc() && end == word.end() ? std::optional(index) : std::nullopt;
}

/// Of the modules in a list that have parameters.
std::set<int> indices_in(const TrainingRecord& record, std::string_view list) {
  std::set<int> indices;
  for (const TrainedTensor& tensor : record.tensors) {
    if (!is_inside(tensor.name(), list)) continue;
    const std::string_view rest = std::string_view(tensor.name()).substr(list.empty() ? 0 : list.size() + 1);
    if (const std::optional<int> index = index_in(rest.substr(0, rest.find('.')))) indices.insert(*index);
  }
  return indices;
}

class ConstantSearch {
 public:
  ConstantSearch(const ReferenceModel& reference, const TrainingRecord& record, int rank, int tensor,
                 const Locations& locations)
      : reference_(reference),
        record_(record),
        rank_(rank),
        tensor_(tensor),
        locations_(locations),
        own_(record.tensors[tensor]),
        values_(record.snapshots[0].weights[tensor]) {
    for (int other = 0; other < std::ssize(locations); ++other) {
      if (!locations[other].empty() && record.tensors[other].is_in_module) neighbours_.push_back(other);
    }
    std::ranges::stable_sort(neighbours_, {}, [&](int other) { return std::abs(other - tensor); });
  }

  Choice choose() && {
    if (!own_.stated) follow_siblings();
    const int renamed = reference_.named(name_in_reference(reference_, record_, locations_, own_.name()));
    for (const int target : {renamed, reference_.namesake_of(own_)}) {
      if (target >= 0) consider(target, true);
    }
    // Layers that are numbered anew keep their order.
    std::vector<int> others = reference_.targets();
    const int expected =
        neighbours_.empty() ? tensor_ : locations_[neighbours_[0]][0].target + tensor_ - neighbours_[0];
    std::ranges::stable_sort(others, {}, [&](int target) { return std::abs(target - expected); });
    for (const int target : others) {
      if (leaf_of(reference_[target].name()) == leaf_of(own_.name())) consider(target, false, target == expected);
    }
    return std::move(choice_);
  }

 private:
  void offer(Location location, bool is_borne_out) {
    if (is_settled_ || !fits(location, values_, reference_.weights()) ||
        share_unlocated(record_, tensor_, location) > 0)
      return;
    is_settled_ = reference_.is_confirmed(location, record_.snapshots[0].gradients[tensor_]);
    if (is_settled_ || choice_.location.empty()) choice_ = {std::move(location), !is_settled_ && !is_borne_out};
  }

  template <class TargetFor>
  void follow(int guide, bool is_borne_out, const TargetFor& target_for) {
    const Dims& shape = record_.snapshots[0].weights[guide].shape();
    for (int dim = 0; dim < shape.size() && values_.ndim() == 1 && !is_settled_; ++dim) {
      if (shape[dim] == values_.numel())
        offer(along(reference_, locations_[guide], shape, dim, target_for), is_borne_out);
    }
  }

  void follow_siblings() {
    for (const int other : neighbours_) {
      if (parent_of(record_.tensors[other].name()) != parent_of(own_.name())) continue;
      follow(other, true, [&](int sibling) {
        for (const std::string& name : reference_[sibling].names) {
          if (const int target = reference_.named(child_of(parent_of(name), leaf_of(own_.name()))); target >= 0)
            return target;
        }
        return -1;
      });
    }
  }

  void consider(int target, bool is_named, bool is_next_in_order = false) {
    if (is_settled_) return;
    const Dims& whole = reference_.shape_of(target);
    const bool is_borne_out = is_named || is_next_in_order;
    if (own_.stated && own_.stated->shape == whole)
      return offer(location_of(*own_.stated, values_.shape(), target), is_borne_out);
    if (whole == values_.shape()) return offer({{target, 0, 0, values_.numel()}}, is_borne_out);
    if (!is_named || is_all_padding(record_, tensor_)) return;
    constexpr size_t most_guides = 8;
    for (const int other : std::span(neighbours_).first(std::min(most_guides, neighbours_.size()))) {
      follow(other, true, [&](int) { return target; });
    }
    for (Location& chunk : chunk_locations(reference_, target, values_.shape(), record_, rank_)) {
      offer(std::move(chunk), false);
    }
  }

  const ReferenceModel& reference_;
  const TrainingRecord& record_;
  int rank_;
  int tensor_;
  const Locations& locations_;
  const TrainedTensor& own_;
  const Tensor& values_;
  /// The located parameters, nearest first.
  std::vector<int> neighbours_;
  Choice choice_;
  bool is_settled_ = false;
};

}  // namespace

std::vector<Location> chunk_locations(const ReferenceModel& reference, int target, const Dims& shape,
                                      const TrainingRecord& record, int rank) {
  const Dims& whole = reference.shape_of(target);
  const bool is_flat = shape.size() == 1;
  if ((!is_flat && whole.size() != shape.size()) || whole == shape) return {};
  const Dims cut = is_flat ? Dims{product(whole)} : whole;
  const auto dim = static_cast<int>(std::ranges::mismatch(shape, cut).in1 - shape.begin());
  if (dim == shape.size() || !std::equal(shape.begin() + dim + 1, shape.end(), cut.begin() + dim + 1)) return {};

  // Chunks of one size, of which the last is padded; or those of torch.chunk, or of torch.tensor_split.
  const int64_t count = ceil_div(cut[dim], shape[dim]);
  const auto padded = [&](int64_t index) {
    return Interval{index * shape[dim], std::min(cut[dim], (index + 1) * shape[dim])};
  };
  std::vector<Interval> chunks;
  for (const ModelGroup& group : record.groups) {
    const int64_t place = std::ranges::find(group.members, rank) - group.members.begin();
    const Interval own = chunk(cut[dim], std::ssize(group.members), place);
    if (own.size() == shape[dim]) chunks.push_back(own);
    const auto [least, longer] = std::div(cut[dim], std::ssize(group.members));
    const int64_t begin = place * least + std::min(place, longer);
    if (longer > 0 && least + (place < longer ? 1 : 0) == shape[dim]) chunks.push_back({begin, begin + shape[dim]});
    if (count <= std::ssize(group.members) && place < count) chunks.push_back(padded(place));
  }
  for (int64_t index = 0; index < count; ++index) chunks.push_back(padded((rank + index) % count));
  chunks.push_back({std::max<int64_t>(0, cut[dim] - shape[dim]), cut[dim]});
  std::vector<Location> locations;
  Region region = whole_region(cut);
  for (const Interval& part : chunks) {
    region[dim] = {part};
    if (part.size() == shape[dim] || dim == 0) locations.push_back(location_of(region, cut, target));
  }
  return locations;
}

std::string renumbered(const ReferenceModel& reference, const TrainingRecord& record, int rank,
                       const std::string& name) {
  const size_t end = name.rfind('.');
  if (end == std::string::npos) return name;
  const std::string_view own_list = parent_of(parent_of(name));
  const std::string module = renumbered(reference, record, rank, std::string(parent_of(name)));
  const std::string_view list = parent_of(module);
  const std::set<int> ours = indices_in(record, own_list);
  const int64_t theirs = std::ssize(indices_in(reference.record(), list));
  const std::optional<int> index = index_in(leaf_of(module));
  for (const ModelGroup& group : record.groups) {
    if (!index || !group.routes || *ours.rbegin() >= std::ssize(ours)) continue;
    if (theirs != std::ssize(ours) * std::ssize(group.members)) continue;
    const int64_t place = std::ranges::find(group.members, rank) - group.members.begin();
    return child_of(list, std::to_string(*index + place * std::ssize(ours))) + name.substr(end);
  }
  return module + name.substr(end);
}

Choice locate_constant(const ReferenceModel& reference, const TrainingRecord& record, int rank, int tensor,
                       const Locations& locations) {
  return ConstantSearch(reference, record, rank, tensor, locations).choose();
}

std::string name_in_reference(const ReferenceModel& reference, const TrainingRecord& record, const Locations& locations,
                              const std::string& name) {
  for (std::string_view scope = name;; scope = parent_of(scope)) {
    for (size_t tensor = 0; tensor < locations.size(); ++tensor) {
      const std::string& ours = record.tensors[tensor].name();
      if (locations[tensor].empty() || !record.tensors[tensor].is_in_module || !is_inside(ours, scope)) continue;
      const std::vector<std::string>& names = reference[locations[tensor][0].target].names;
      if (std::ranges::count(names, ours) > 0) return name;
      // With what follows the scope alike in both names, what comes before it is the scope's other name.
      const std::string rest = scope.empty() ? "." + ours : ours.substr(scope.size());
      for (const std::string& theirs : names) {
        if (!theirs.ends_with(rest)) continue;
        const std::string renamed = theirs.substr(0, theirs.size() - rest.size());
        return scope.empty() && !name.empty() ? child_of(renamed, name) : renamed + name.substr(scope.size());
      }
    }
    if (scope.empty()) return name;
  }
}

}  // namespace shardsim::internal::training
