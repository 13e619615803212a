#include "sim/judges/training/forward_pass.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"
#include "sim/judges/training/constants.hpp"

namespace shardsim::internal::training {
namespace {

/// Well above what rounding does to an activation in float32, and well below any fault that has been seen.
constexpr double least_departure = 2e-4;

struct Likeness {
  /// About the relative error of the elements, or more if they are all off alike, but at most 1. Negative if they
  /// cannot be compared.
  double error = -1;
  bool is_pending_sum = false;

  bool departs() const { return error > least_departure; }
};

Likeness likeness(const Moments& ranks, const Moments& reference) {
  // A number for each call, such as a loss, is a rank's own.
  if (reference.count < 4 || ranks.count == 0 || std::fmod(ranks.count, reference.count) != 0) return {};
  if (reference.squares == 0) return {ranks.squares == 0 ? 0.0 : 1.0};
  const double copies = ranks.count / reference.count;
  // Errors that are unrelated move a sum by about their size times the root of its terms' squares. Rounding that all
  // terms share moves it by a part of their magnitudes.
  const auto gap = [&](double Moments::* sum, double magnitudes, double squares) {
    return (std::abs(ranks.*sum / copies - reference.*sum) - 4 * epsilon(DType::Float32) * magnitudes) /
           std::sqrt(squares);
  };
  const double error = std::max({0.0, gap(&Moments::sum, reference.magnitudes, reference.squares),
                                 gap(&Moments::magnitudes, reference.magnitudes, reference.squares),
                                 gap(&Moments::signed_squares, reference.squares, reference.fourth_powers),
                                 gap(&Moments::squares, reference.squares, reference.fourth_powers)});
  const double sums = std::round(ranks.sum / reference.sum);
  const bool adds_up = sums >= 1 && sums < copies &&
                       std::abs(ranks.sum / sums - reference.sum) < least_departure * std::sqrt(reference.squares);
  return error > least_departure && adds_up ? Likeness{-1, true} : Likeness{std::min(error, 1.0)};
}

/// A module over all ranks.
struct Gathered {
  Moments input;
  Moments output;
  std::vector<int> ranks;
  SourceLine source;
  /// Whether some rank's runs other modules than the reference's, as a pipeline stage does.
  bool is_partial = false;
};

std::map<std::string, int> counts_of_inner_modules(const std::vector<ModuleTrace>& modules) {
  std::map<std::string, int> counts;
  for (const ModuleTrace& module : modules) {
    for (std::string_view name = module.name; !name.empty();) ++counts[std::string(name = parent_of(name))];
  }
  return counts;
}

std::map<std::string, Gathered> gather_modules(std::span<const TrainingRecord> ranks,
                                               std::span<const Locations> locations, const ReferenceModel& model,
                                               const Snapshot& reference, int step) {
  std::map<std::string, int> whole_counts = counts_of_inner_modules(reference.modules);
  std::map<std::string, std::string> types;
  for (const ModuleTrace& module : reference.modules) types[module.name] = module.type;
  std::map<std::string, Gathered> gathered;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].steps() <= step) continue;
    const std::vector<ModuleTrace>& modules = ranks[rank].snapshots[step].modules;
    std::map<std::string, int> counts = counts_of_inner_modules(modules);
    for (const ModuleTrace& module : modules) {
      const std::string name = name_in_reference(model, ranks[rank], locations[rank], module.name);
      const auto is_its = [&](const TrainedTensor& tensor) { return is_inside(tensor.names.back(), module.name); };
      const bool is_named_surely = std::ranges::any_of(ranks[rank].tensors, is_its) ||
                                   (types[name] == module.type && counts[std::string(parent_of(module.name))] ==
                                                                      whole_counts[std::string(parent_of(name))]);
      Gathered& all = gathered[name];
      add(all.input, module.input);
      add(all.output, module.output);
      if (all.ranks.empty()) all.source = module.source;
      all.ranks.push_back(rank);
      all.is_partial = all.is_partial || !is_named_surely || counts[module.name] != whole_counts[name];
    }
  }
  return gathered;
}

std::string shown(const ModuleTrace& module) { return module.name.empty() ? module.type : module.name; }

/// `before` is the last module that was compared, and `pending` the one after it whose outputs add up, if there is one.
Failure departure_at(const ModuleTrace& module, const Gathered& all, const ModuleTrace* before,
                     const ModuleTrace* pending) {
  const Likeness input = likeness(all.input, module.input);

  std::string message =
      fmt::format("the output of {} on {} is not that of one process\nit is the first that departs in the forward pass",
                  shown(module), describe_ranks(all.ranks));
  std::string at = shown(module);
  if (pending != nullptr) {
    message += fmt::format("\nthe ranks' outputs of {} sum to the right value: an all-reduce after it may be missing",
                           shown(*pending));
  } else if (input.departs() || input.is_pending_sum) {
    message +=
        before != nullptr
            ? fmt::format("\nits input is already off, so the fault is in the code between {} and it", shown(*before))
            : "\nits input is already off";
    if (input.is_pending_sum) message += "\nthe ranks' inputs sum to the right value: an all-reduce is missing";
  } else if (module.type.find("BatchNorm") != std::string::npos) {
    message += "\na batch norm takes its statistics from each rank's own samples";
  } else if (before != nullptr && is_inside(before->name, module.name)) {
    message += fmt::format("\nthe modules inside it agree, so the fault is in its own code, after {}", shown(*before));
  } else if (input.error >= 0) {
    message += "\nits input has the right values, so look at their order, its own code, and which shards it pairs";
  }
  return {FailureKind::ValueMismatch, std::move(at), std::move(message), all.source};
}

}  // namespace

ForwardPass compare_forward(std::span<const TrainingRecord> ranks, std::span<const Locations> locations,
                            const ReferenceModel& model, const Snapshot& reference, int step) {
  std::map<std::string, Gathered> gathered = gather_modules(ranks, locations, model, reference, step);
  ForwardPass pass;
  const ModuleTrace* before = nullptr;
  const ModuleTrace* pending = nullptr;
  for (const ModuleTrace& module : reference.modules) {
    const Gathered& all = gathered[module.name];
    const Likeness output = all.is_partial ? Likeness() : likeness(all.output, module.output);
    pass.modules.push_back({module.name, module.type, output.error, output.departs()});
    if (output.is_pending_sum) pending = &module;
    if (output.error < 0) continue;
    if (output.departs() && !pass.departure) {
      pass.departure = departure_at(module, all, before, pending);
      pass.input_departs = before == nullptr && likeness(all.input, module.input).departs();
    }
    pass.agrees = !output.departs();
    before = &module;
    pending = nullptr;
  }
  // If little more than the embeddings could be compared, that says nothing of the output.
  if (!pass.agrees || 2 * (before - reference.modules.data() + 1) < std::ssize(reference.modules)) {
    pass.agrees = false;
    return pass;
  }
  // What leads to the right output was only laid out in a way that the moments do not follow.
  for (TreeEntry& module : pass.modules) {
    if (std::exchange(module.departs, false)) module.error = -1;
  }
  return {.modules = std::move(pass.modules), .agrees = true};
}

}  // namespace shardsim::internal::training
