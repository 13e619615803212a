#pragma once

#include <map>

#include "core/base/random.hpp"
#include "sim/judges/values/checker.hpp"

// A program's *twin* is the same program on meshes of one rank. There, most per-rank code is the plain model.
namespace shardsim::internal {

struct StepTaken {
  /// Of the step's random numbers.
  uint64_t seed(uint64_t of_run) const { return mix(mix(mix(of_run, "draw"), iteration), position); }

  const Step* step;
  /// In the program's order.
  size_t position;
  int iteration;

  friend auto operator<=>(const StepTaken&, const StepTaken&) = default;
};

struct TwinResult {
  /// The step's results, or the tensors that it checks, on the Tracker of the run in float64.
  Tensors values;
  /// If there are none, why.
  std::string obstacle;
};

/// A run as declared adds the steps that it wants, and the twin fills them in before the run in float64.
using Twin = std::map<StepTaken, TwinResult>;

/// Why a result is compared with the twin's.
enum class TwinRole : uint8_t {
  /// A difference is a failure.
  Expected,
  /// A difference is a weak check, and so is a twin that cannot run.
  OnlyCheck,
  /// The result is a loss that gradients are expected of, so only a difference is a weak check.
  SecondOpinion
};

/// Compares the step's result number `position` with the twin's.
void check_against_twin(Checker& checker, Twin& twin, const StepTaken& taken, size_t position, const Value& value,
                        TwinRole role);

}  // namespace shardsim::internal
