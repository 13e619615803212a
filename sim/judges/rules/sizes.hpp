#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sim/judges/rules/trial_op.hpp"

namespace shardsim::internal::rules {

struct Leads;

/// A mesh, and a size for every name, at which the op runs.
struct SizeCase {
  struct Output {
    Dims shape;
    /// With the inputs in their declared dtypes.
    DType dtype;
  };

  int ranks() const { return static_cast<int>(product(mesh)); }
  /// Of all the inputs.
  int64_t elements() const;

  Dims mesh;
  std::vector<int64_t> sizes;
  std::vector<Dims> inputs;
  std::vector<Output> outputs;
  /// Where its trials' values start from. Null if they are drawn freely.
  std::shared_ptr<const Leads> leads;
};

using SizeCases = std::vector<std::shared_ptr<const SizeCase>>;

struct SizePlan {
  SizeCases cases;
  /// Why the first size that is left out was refused.
  std::string refusal;
};

/// Refuses what the op refuses in its declared dtypes, an empty range, and tensors past the limits.
std::shared_ptr<const SizeCase> make_size_case(const RuleProblem& problem, const Dims& mesh,
                                               const std::vector<int64_t>& sizes);

std::shared_ptr<const SizeCase> with_leads(SizeCase size_case, std::shared_ptr<const Leads> leads);

/// The sizes to try on `mesh`, evenly divided ones first. They depend on no seed. `split_factor` is what strided
/// shards divide a size by, beside the ranks.
SizePlan plan_sizes(const RuleProblem& problem, const TrialOp& trial_op, const Dims& mesh, int64_t split_factor = 1);

}  // namespace shardsim::internal::rules
