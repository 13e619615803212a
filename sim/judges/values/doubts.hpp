#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/judges/findings_log.hpp"

// A run in the declared dtypes cannot always tell rounding from a fault. It then records a *doubt*. The program is run
// again on a Tracker, which gives a *ruling* on each comparison, and if need be once more as declared, with the rulings
// at hand. Every run of a program makes the same checks, so a check's place names it in all of them.
namespace shardsim::internal {

/// A comparison: its check's place, and the tensor that it is about, where one check has several.
struct Subject {
  FindingsLog::Place place;
  std::string at;

  friend auto operator<=>(const Subject&, const Subject&) = default;
};

struct Doubt {
  /// How much a run in float64 is wanted.
  enum class Need : uint8_t {
    /// The comparison passed, and could have missed only a fault that changes nothing in its dtype.
    IfSmall,
    IfItFits,
    /// Without one, the comparison is a weak check.
    Always
  };

  Need need = Need::IfSmall;
  /// Whether it passed with nothing allowed but the result's own rounding.
  bool is_plain_pass = true;
  /// What the weak check says, if no ruling comes.
  std::string reason;
};

struct Doubts {
  std::map<Subject, Doubt> by_subject;
  /// Whether a failure has been logged that the run in float64, or the one with errors tracked, may yet clear.
  bool suspects_in_float64 = false;
  bool suspects_as_declared = false;
};

struct Ruling {
  bool differs = false;
  /// The most that rounding in the declared dtypes could explain, over all elements.
  double reach = 0;
  /// Not empty if the comparison is a weak check.
  std::string weakness;
  /// Otherwise a plain pass as declared outweighs it: float64 has ties of its own.
  bool is_weak_for_certain = false;
};

/// What one run on a Tracker found.
struct Rulings {
  /// Null if the run did not get that far. A check that found nothing to compare has the default ruling.
  const Ruling* on(const Subject& subject) const {
    static const Ruling nothing_found;
    const auto found = by_subject.find(subject);
    return !visited.contains(subject.place) ? nullptr : found != by_subject.end() ? &found->second : &nothing_found;
  }

  std::set<FindingsLog::Place> visited;
  std::map<Subject, Ruling> by_subject;
  std::multimap<FindingsLog::Place, Failure> failures;
};

struct Settlement {
  Rulings in_float64;
  /// Only of comparisons with recorded numbers.
  Rulings as_declared;
};

}  // namespace shardsim::internal
