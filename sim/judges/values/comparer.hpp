#pragma once

#include <functional>

#include "core/lower/value.hpp"
#include "sim/judges/values/difference.hpp"
#include "sim/judges/values/doubts.hpp"
#include "sim/judges/values/tracking/tracker.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Why two tensors should be equal, which says what rounding can have come between them.
enum class Basis : uint8_t {
  /// One step made both, from the same operands.
  OneStep,
  Replicas,
  /// The program made both, in different ways, from the same inputs.
  SameInputs,
  /// `wanted` rests on numbers that were computed elsewhere or typed, so float64 would bring the two no closer.
  Recorded
};

struct Question {
  Basis basis;
  Whole got;
  Tensor wanted;
  int64_t terms = 1;
  /// Whether it tests what the user says, and not only the built-in rules.
  bool tests_claim = true;
  bool merges_non_finite = false;
  /// For `OneStep`: the errors of `wanted`, or nothing if there is no memory to work them out.
  std::function<std::optional<Tensor>()> errors;
  /// Lets elements that cancel be off by the rounding of a typical one, which spares working out their errors.
  bool has_typical_terms = false;
  /// The run as declared has no `wanted` to compare with.
  bool is_asked_only_in_float64 = false;
};

/// How one of a program's runs compares values. See doubts.hpp.
struct Hearing {
  /// Set if the run is on this device, and gives rulings.
  Tracker* tracker = nullptr;
  bool is_in_float64 = false;
  /// Set for the last run.
  const Settlement* settlement = nullptr;
  /// Another backend has kernels and collectives of its own, for which a run on the host cannot vouch.
  bool is_simulated = true;
};

/// Decides whether a difference is rounding or a fault.
class Comparer {
 public:
  explicit Comparer(Hearing hearing) : hearing_(hearing) {}

  /// What is to be reported as a failure, if anything.
  std::optional<Difference> compare(const Subject& subject, const Question& question);
  /// With a tolerance that the scenario states, and that nothing else may widen.
  std::optional<Difference> compare_within(const Subject& subject, const Tensor& got, const Tensor& wanted,
                                           const Tolerance& tolerance);
  /// What to add to the message of the difference that was given last: a line that starts with a break, or nothing.
  const std::string& remark() const { return remark_; }

  void doubt(const Subject& subject, Doubt::Need need, std::string reason);
  /// Makes it a weak check, whatever any other run finds.
  void weaken(const Subject& subject, const std::string& reason);
  /// Ends the check at `place`. The last run logs there what only float64 showed.
  void conclude(FindingsLog::Place place, FindingsLog& log);
  /// Logs the weak checks so far, and forgets them and their doubts. `unsettled` says why a doubt has no ruling.
  void warn_of_weak_checks(const Settlement& settlement, std::string_view unsettled, FindingsLog& log);

  const Hearing& hearing() const { return hearing_; }
  /// The tensor on the host, and in float64 if the run is.
  Tensor on_host(const Tensor& x) const { return hearing_.tracker != nullptr ? hearing_.tracker->read(x).values : x; }

  Doubts doubts;
  Rulings rulings;

 private:
  std::optional<Difference> compare_one_step(const Subject& subject, const Question& question);
  std::optional<Difference> compare_histories(const Subject& subject, const Question& question);
  std::optional<Difference> compare_recorded(const Subject& subject, const Question& question);
  std::optional<Difference> rule_in_float64(const Subject& subject, const Question& question);
  void rule_as_declared(const Subject& subject, const Question& question);
  /// A difference that is a failure unless a ruling clears it.
  std::optional<Difference> suspect(const Subject& subject, const Question& question, Difference difference);
  void note_pass(const Subject& subject, const Question& question, const Sight& sight, bool is_plain);

  static constexpr std::string_view only_nans = "NaN was compared with NaN, which shows nothing";

  Hearing hearing_;
  std::map<Subject, std::string> weak_;
  std::string remark_;
  bool has_seen_half_ = false;
};

/// Of a float and an integer, the float.
inline DType coarser(DType a, DType b) { return epsilon(b) > epsilon(a) ? b : a; }

/// That of torch.testing.assert_close, but for what is stated.
Tolerance usual_tolerance(DType dtype, const StatedTolerance& stated = {});

}  // namespace shardsim::internal
