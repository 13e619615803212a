#pragma once

#include "core/proof/prover.hpp"
#include "sim/judges/rules/validator.hpp"

// A rule that passes its trials and has no proof is a lead: if it is wrong, it is wrong where the proof stopped.
namespace shardsim::internal::rules {

/// Where an index stood in the way, every small size of it and some long ones. Where a functor did, each operand that
/// it is computed from at scales from 2^-48 to 2^48, with the pieces of a Partial on either side of zero.
SizeCases cases_toward(const proof::Hindrance& hindrance, const Validator& validator);

/// A rank count that the problem does not list, on which `rule` breaks although `condition` is met.
std::optional<int64_t> other_breaking_count(const RuleProblem& problem, const Rule& rule, Condition condition,
                                            uint64_t seed);

}  // namespace shardsim::internal::rules
