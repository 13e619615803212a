#pragma once

#include <map>

#include "core/lower/op_gradient.hpp"
#include "sim/judges/findings_log.hpp"
#include "sim/model/program.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

/// Judges the rules that steps force, in a run that has no data: by a proof at the real sizes, or else by trials on
/// small ones.
class ForcedRules {
 public:
  ForcedRules(const RunSettings& settings, FindingsLog& log) : settings_(settings), log_(log) {}

  /// A tensor's declared range is followed through moves and reshapes, as an index or a label needs it.
  void loaded(const Value& value, const Fill& fill);
  void copied(const Value& from, const Value& to);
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
  const RunSettings& settings_;
  FindingsLog& log_;
  std::map<Value, fill::Range> ranges_;
  /// By the op, and all else that a finding depends on, as text. A model's layers force the same few rules.
  std::map<std::pair<const Op*, std::string>, Finding> findings_;
};

}  // namespace shardsim::internal
