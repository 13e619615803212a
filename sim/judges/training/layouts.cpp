#include "sim/judges/training/layouts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/training/constants.hpp"

namespace shardsim::internal::training {
namespace {

void note_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

Location find_transposed(const ValueSearch& search, const Tensor& values, int preferred) {
  const Tensor turned = contiguous(transpose(values, 0, 1));
  const int64_t rows = values.shape()[0];
  Location elements;
  for_each_element(search.find(keys_of({&turned, 1}), rows, preferred), [&](const Stretch& in, int64_t i, int64_t at) {
    elements.push_back({in.target, i % rows * values.shape()[1] + i / rows, at, 1});
  });
  std::ranges::sort(elements, {}, &Stretch::local);
  return elements;
}

/// A vocabulary may be padded with rows that are drawn at random, and never used.
bool has_gradient_outside(const TrainingRecord& record, int tensor, const Location& location) {
  if (count_of(location) == record.snapshots[0].weights[tensor].numel()) return false;
  return std::ranges::any_of(record.snapshots, [&](const Snapshot& snapshot) {
    const Tensor& gradient = snapshot.gradients[tensor];
    for (int64_t i = 0; gradient.defined() && i < gradient.numel(); ++i) {
      if (element(gradient, i) != 0 && !element_at(location, i)) return true;
    }
    return false;
  });
}

class LayoutFinder {
 public:
  LayoutFinder(std::span<const TrainingRecord> ranks, const ReferenceModel& reference)
      : ranks_(ranks), reference_(reference) {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      found_.by_rank.emplace_back(ranks[rank].tensors.size());
      for (int tensor = 0; tensor < std::ssize(ranks[rank].tensors); ++tensor) {
        const Held held{rank, tensor};
        if (!has_elements(values_of(held)) || !is_ever_used(held)) continue;
        (!facts_of(held).is_in_module   ? in_optimisers_
         : is_constant(values_of(held)) ? constant_
                                        : varied_)
            .push_back(held);
      }
    }
  }

  Layouts find() && {
    for (const Held held : varied_) location_of(held) = by_values(held);
    place_the_rest();
    const bool is_all_found = std::ranges::all_of(varied_, [&](Held held) { return is_regular(held); });
    const bool is_any_lost = std::ranges::any_of(varied_, [&](Held held) { return location_of(held).empty(); });
    if (is_any_lost || (!is_all_found && first_uncovered() >= 0)) go_by_names();
    check_statements();
    if (const int target = first_uncovered(); target >= 0 && !found_.failure) report_uncovered(target);
    return std::move(found_);
  }

 private:
  struct Held {
    int rank;
    int tensor;
  };

  const TrainedTensor& facts_of(Held held) const { return ranks_[held.rank].tensors[held.tensor]; }
  const Tensor& values_of(Held held) const { return ranks_[held.rank].snapshots[0].weights[held.tensor]; }
  Location& location_of(Held held) { return found_.by_rank[held.rank][held.tensor]; }
  bool is_ever_used(Held held) const { return ranks_[held.rank].snapshots.back().is_in_use[held.tensor]; }

  /// Where it would lie in `target` by its own account, which for a plain tensor is all of it.
  Location as_stated(Held held, int target) const {
    const std::optional<StatedLayout>& stated = facts_of(held).stated;
    const Dims& shape = values_of(held).shape();
    if (target < 0 || !(reference_.shape_of(target) == (stated ? stated->shape : shape))) return {};
    return stated ? training::location_of(*stated, shape, target) : Location{{target, 0, 0, product(shape)}};
  }

  /// Layers that were copied start out equal, so only the gradient tells which of them a renamed one is.
  Location among_equals(Held held, const Location& first) const {
    const Tensor& gradient = ranks_[held.rank].snapshots[0].gradients[held.tensor];
    const int found = only_target(first);
    std::vector<int> equals;
    for (const int target : reference_.targets()) {
      if (found >= 0 && target != found && are_identical(reference_.weights()[target], reference_.weights()[found]))
        equals.push_back(target);
    }
    if (equals.empty() || reference_.is_confirmed(first, gradient)) return first;
    for (const int target : equals) {
      if (Location other = retargeted(first, target); reference_.is_confirmed(other, gradient)) return other;
    }
    return first;
  }

  Location by_values(Held held) const {
    const Tensor& values = values_of(held);
    const int namesake = reference_.namesake_of(facts_of(held));
    if (const Location same = as_stated(held, namesake); fits(same, values, reference_.weights()))
      return among_equals(held, same);
    Location location = reference_.search().find(keys_of({&values, 1}), values.shape().back(), namesake);
    const auto is_most = [&] { return 2 * count_of(location) >= values.numel(); };
    if (!is_most() && values.ndim() == 2) location = find_transposed(reference_.search(), values, namesake);
    if (!is_most()) return {};
    // A matrix that is padded with zeros is found without them. One that is mostly zeros is found only in part.
    const int target = only_target(location);
    const Location whole = as_stated(held, target);
    return among_equals(held, fits(whole, values, reference_.weights()) ? whole : location);
  }

  void place_the_rest() {
    found_.guessed.clear();
    for (const Held held : constant_) location_of(held).clear();
    for (const Held held : constant_) {
      Choice choice = locate_constant(reference_, ranks_[held.rank], held.rank, held.tensor, found_.by_rank[held.rank]);
      if (choice.is_guess) note_once(found_.guessed, facts_of(held).name());
      if (choice.location.empty()) choice.location = as_stated(held, reference_.namesake_of(facts_of(held)));
      if (!choice.location.empty() && !fits(choice.location, values_of(held), reference_.weights()))
        found_.weights_differ = true;
      location_of(held) = std::move(choice.location);
    }
    std::optional<OwnModuleSearch> in_modules;
    int searched_rank = -1;
    std::map<std::string, Stretch> last_elements;
    for (const Held held : in_optimisers_) {
      if (is_all_padding(ranks_[held.rank], held.tensor)) continue;
      if (std::exchange(searched_rank, held.rank) != held.rank) in_modules.emplace(ranks_[held.rank]);
      Location& location = location_of(held) = in_modules->find(held.tensor, found_.by_rank[held.rank]);
      const std::string& name = facts_of(held).name();
      if (location.empty()) location = as_slice(held, last_elements);
      if (!location.empty())
        last_elements[name] = *element_at(location, location.back().local + location.back().length - 1);
    }
  }

  /// For a tensor that no module of its rank has a copy of. A slice of a flat buffer follows the previous rank's.
  Location as_slice(Held held, const std::map<std::string, Stretch>& last_elements) const {
    const Tensor& values = values_of(held);
    const int namesake = reference_.namesake_of(facts_of(held));
    Location same = as_stated(held, namesake);
    if (fits(same, values, reference_.weights())) return same;
    const auto previous = last_elements.find(facts_of(held).name());
    std::optional<Stretch> after = namesake >= 0 ? std::optional(Stretch{namesake, 0, -1, 1}) : std::nullopt;
    if (previous != last_elements.end()) after = previous->second;
    const int64_t row_length = values.ndim() > 0 ? values.shape().back() : 1;
    const Location location = reference_.search().find(keys_of({&values, 1}), row_length, namesake, after);
    return 2 * count_of(location) >= values.numel() || same.empty() ? location : same;
  }

  /// Ranks that draw smaller tensors from the reference's seed have its values too, but all over the place.
  bool is_regular(Held held) {
    const int target = only_target(location_of(held));
    if (target < 0) return false;
    return target == reference_.namesake_of(facts_of(held)) || reference_.shape_of(target) == values_of(held).shape();
  }

  /// By target: whether each element is on some rank.
  std::vector<std::vector<bool>> coverage() const {
    std::vector<std::vector<bool>> covered(reference_.weights().size());
    for (const int target : reference_.targets()) covered[target].resize(reference_.weights()[target].numel());
    for (const Locations& locations : found_.by_rank) {
      for (const Location& location : locations) {
        for (const Stretch& stretch : location)
          std::fill_n(covered[stretch.target].begin() + stretch.position, stretch.length, true);
      }
    }
    return covered;
  }

  /// The first target that training uses and that the ranks lack a part of, or -1. Zeros may be padding.
  int first_uncovered() const {
    const std::vector<std::vector<bool>> covered = coverage();
    const Snapshot& start = reference_.record().snapshots[0];
    for (const int target : reference_.targets()) {
      for (int64_t i = 0; start.is_in_use[target] && i < std::ssize(covered[target]); ++i) {
        if (!covered[target][i] && element(start.weights[target], i) != 0) return target;
      }
    }
    return -1;
  }

  /// Whether each tensor can be taken for its namesake, with none left over. If not, nothing is changed.
  bool try_names_alone() {
    std::vector<Locations> before = found_.by_rank;
    for (const Held held : varied_) location_of(held) = as_stated(held, reference_.namesake_of(facts_of(held)));
    place_the_rest();
    if (std::ranges::none_of(varied_, [&](Held held) { return location_of(held).empty(); }) && first_uncovered() < 0)
      return true;
    found_.by_rank = std::move(before);
    return false;
  }

  /// For ranks that do not start from the reference's weights. What was found by its values is kept where it adds up.
  void go_by_names() {
    found_.weights_differ = true;
    if (try_names_alone()) return;
    const std::vector<std::vector<bool>> covered = coverage();
    std::vector<bool> is_whole(covered.size());
    for (const int target : reference_.targets()) is_whole[target] = std::ranges::count(covered[target], false) == 0;
    std::vector<std::string> guessed;
    std::map<int, Held> first_holders;
    for (const Held held : varied_) {
      Location& location = location_of(held);
      int namesake = reference_.namesake_of(facts_of(held));
      const int other = reference_.named(renumbered(reference_, ranks_[held.rank], held.rank, facts_of(held).name()));
      if (other >= 0 && other != namesake && !is_whole[other]) {
        namesake = other;
        location.clear();
        note_once(guessed, facts_of(held).name());
      }
      const auto adds_up = [&](const Stretch& stretch) { return is_whole[stretch.target]; };
      if (!location.empty() && std::ranges::all_of(location, adds_up) && (namesake < 0 || is_regular(held))) continue;
      location = as_stated(held, namesake);
      if (!location.empty() || namesake < 0) continue;
      const auto chunks = chunk_locations(reference_, namesake, values_of(held).shape(), ranks_[held.rank], held.rank);
      if (chunks.empty()) continue;
      location = chunks[0];
      note_once(guessed, facts_of(held).name());
      const Held first = first_holders.emplace(namesake, held).first->second;
      if (location != location_of(first) && are_identical(values_of(held), values_of(first)))
        note_once(found_.alike, facts_of(held).name());
    }
    place_the_rest();
    for (const std::string& name : guessed) note_once(found_.guessed, name);
  }

  void check_statements() {
    for (const std::vector<Held>* list : {&varied_, &constant_, &in_optimisers_}) {
      for (const Held held : *list) {
        const TrainingRecord& record = ranks_[held.rank];
        const bool is_padded = facts_of(held).is_in_module && !location_of(held).empty() &&
                               !has_gradient_outside(record, held.tensor, location_of(held));
        if (!is_padded && share_unlocated(record, held.tensor, location_of(held)) > 0)
          note_once(found_.unplaced, facts_of(held).name());
      }
    }
    for (const Held held : varied_) {
      const TrainedTensor& tensor = facts_of(held);
      const Location& found = location_of(held);
      const Location stated = tensor.stated ? as_stated(held, only_target(found)) : Location();
      if (stated.empty() || fits(stated, values_of(held), reference_.weights()) || stated == found) continue;
      int64_t local = 0;
      while (element_at(found, local) == element_at(stated, local) || !element_at(found, local)) {
        if (++local == values_of(held).numel()) break;
      }
      if (local == values_of(held).numel()) continue;
      const Dims& shape = tensor.stated->shape;
      found_.failure = {FailureKind::ValueMismatch, tensor.name(),
                        fmt::format("{} starts with the one-process weights, but not where its placements say\n"
                                    "under {}, rank {} should hold element {}, and holds element {} in its place",
                                    tensor.name(), to_string(tensor.stated->placements), held.rank,
                                    to_string(unravel(element_at(stated, local)->position, shape)),
                                    to_string(unravel(element_at(found, local)->position, shape))),
                        tensor.source};
      return;
    }
  }

  void report_uncovered(int target) {
    const std::vector<bool> covered = coverage()[target];
    const std::string& name = reference_[target].name();
    const auto missing = std::ranges::count(covered, false);
    const std::string part =
        missing == std::ssize(covered)
            ? name
            : fmt::format(
                  "{} of the {} elements of {}, from {} on", missing, covered.size(), name,
                  to_string(unravel(std::ranges::find(covered, false) - covered.begin(), reference_.shape_of(target))));
    if (found_.weights_differ || !found_.unplaced.empty() || !found_.guessed.empty()) {
      found_.obstacle = fmt::format(
          "nothing that the ranks hold is known to be {}, so they cannot be compared with one process; start "
          "both runs from the same weights, by one seed for the whole model or from a checkpoint, or use "
          "--no-reference",
          part);
      return;
    }
    std::map<int64_t, std::vector<int>> by_first_element;
    for (const Held held : varied_) {
      if (only_target(location_of(held)) == target)
        by_first_element[location_of(held)[0].position].push_back(held.rank);
    }
    std::string message = "no rank uses " + part;
    if (by_first_element.size() == 1 && by_first_element.begin()->second.size() > 1)
      message += fmt::format("\n{} all hold the same shard of it", describe_ranks(by_first_element.begin()->second));
    found_.failure = {FailureKind::ValueMismatch, name, std::move(message), reference_[target].source};
  }

  std::span<const TrainingRecord> ranks_;
  const ReferenceModel& reference_;
  /// The ranks' tensors that are ever used: modules' parameters, by whether their values vary, and the others.
  std::vector<Held> varied_;
  std::vector<Held> constant_;
  std::vector<Held> in_optimisers_;
  Layouts found_;
};

}  // namespace

Layouts find_layouts(std::span<const TrainingRecord> ranks, const ReferenceModel& reference) {
  return LayoutFinder(ranks, reference).find();
}

}  // namespace shardsim::internal::training
