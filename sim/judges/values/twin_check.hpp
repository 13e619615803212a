#pragma once

#include <map>

#include "sim/judges/values/checker.hpp"

// A program's *twin* is the same program on meshes of one rank. There, most per-rank code is the plain model.
namespace shardsim::internal {

struct StepTaken {
  const Step* step;
  std::optional<int> index;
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

/// Compares the step's result number `position` with the twin's. A difference is a failure if the two are `expected` to
/// agree, and else a weak check.
void check_against_twin(Checker& checker, Twin& twin, const StepTaken& taken, size_t position, const Value& value,
                        bool expected);

}  // namespace shardsim::internal
