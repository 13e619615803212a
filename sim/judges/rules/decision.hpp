#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "sim/judges/rules/sizes.hpp"
#include "sim/judges/rules/values.hpp"
#include "sim/model/rule_entry.hpp"

namespace shardsim::internal::rules {

inline Verdict verdict_for(Condition condition) { return static_cast<Verdict>(condition); }

/// A rule holds only after this many trials, unless too few values give a finite result.
inline constexpr int trials_to_hold = 200;

/// A trial that broke a rule, from which it can be drawn again.
struct Witness {
  std::shared_ptr<const SizeCase> size_case;
  Draw draw;
};

/// What the trials showed of one rule.
struct Decision {
  /// The trials whose shards met one condition.
  struct Evidence {
    int passed = 0;
    std::optional<Witness> refuted_by;
  };

  Evidence& under(Condition condition) { return evidence[static_cast<size_t>(condition)]; }
  const Evidence& under(Condition condition) const { return evidence[static_cast<size_t>(condition)]; }

  /// A condition that no trial met does not hold, unless the rule needs none.
  bool holds(Condition condition) const {
    const auto upholds = [](const Evidence& found) { return found.passed > 0 && !found.refuted_by; };
    return upholds(under(condition)) || upholds(under(Condition::Always));
  }

  /// Whether it holds under `condition`, and that is proved.
  bool is_proved(Condition condition) const { return proved_under && *proved_under <= condition && holds(condition); }

  Verdict verdict() const {
    for (const Condition condition : every_condition) {
      if (holds(condition)) return verdict_for(condition);
    }
    return Verdict::Invalid;
  }

  std::array<Evidence, every_condition.size()> evidence;
  int trials = 0;
  /// The special values that break it where it otherwise holds, if they were tried.
  std::vector<Special> broken_by;
  /// The weakest condition under which it is proved. Trials neither set nor read it.
  std::optional<Condition> proved_under;
};

}  // namespace shardsim::internal::rules
