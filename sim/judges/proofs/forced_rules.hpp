#pragma once

#include <map>

#include "sim/judges/findings_log.hpp"
#include "sim/judges/proofs/known_values.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

/// Judges the rules that steps force, in a run that has no data: by a proof at the real sizes, or else by trials on
/// small ones.
class ForcedRules {
 public:
  ForcedRules(const RunSettings& settings, FindingsLog& log) : settings_(settings), log_(log) {}

  /// To be told of every value of the program.
  KnownValues& known_values() { return known_values_; }
  /// For a call whose ranks give the shapes that its rule claims.
  void judge(const Recorded& call);

  struct Finding {
    enum class Kind : uint8_t { Proved, Tested, Unchecked, Refuted };

    Kind kind;
    /// Why there is no proof, or what is wrong.
    std::string text;
    FailureKind failure = FailureKind::ValueMismatch;
  };

 private:
  const Finding& finding_of(const Recorded& call, const Rule& rule, const std::vector<KnownValues::Bounds>& bounds);

  const RunSettings& settings_;
  FindingsLog& log_;
  KnownValues known_values_;
  /// By the op, and all else that a finding depends on, as text. A model's layers force the same few rules.
  std::map<std::pair<const Op*, std::string>, Finding> findings_;
};

}  // namespace shardsim::internal
