#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace shardsim::internal {

/// The file name that standard input goes by.
inline constexpr std::string_view standard_input_name = "<stdin>";

/// A place in a scenario file; line 0 where there is none.
struct SourceLine {
  std::string file;
  int line = 0;

  friend bool operator==(const SourceLine&, const SourceLine&) = default;
};

enum class FailureKind : uint8_t {
  InvalidRule,
  MissingRule,
  ValueMismatch,
  ReplicaMismatch,
  ShapeMismatch,
  GradientMismatch,
  CollectiveMismatch,
  Deadlock,
  Expectation,
  WeakCheck,
  RankError
};
inline constexpr auto failure_kind_names = std::to_array<std::string_view>(
    {"invalid_rule", "missing_rule", "value_mismatch", "replica_mismatch", "shape_mismatch", "gradient_mismatch",
     "collective_mismatch", "deadlock", "expectation", "weak_check", "rank_error"});

enum class WarningKind : uint8_t {
  NamesDiffer,
  OrderChanged,
  NotChecked,
  AssumedEvenSplit,
  GatheredThenSliced,
  ReducedTwice,
  LargeImplicitMove,
  WeakCheck,
  MayHangOnNccl,
  ShardsAlike,
  FileOverwritten,
  NeverInitialised
};
inline constexpr auto warning_kind_names = std::to_array<std::string_view>(
    {"names_differ", "order_changed", "not_checked", "assumed_even_split", "gathered_then_sliced", "reduced_twice",
     "large_implicit_move", "weak_check", "may_hang_on_nccl", "shards_alike", "file_overwritten", "never_initialised"});

inline std::string_view name_of(FailureKind kind) { return failure_kind_names.at(static_cast<size_t>(kind)); }
inline std::string_view name_of(WarningKind kind) { return warning_kind_names.at(static_cast<size_t>(kind)); }

struct Failure {
  FailureKind kind{};
  /// The tensor, rule or redistribution that is wrong.
  std::string at;
  /// A headline, then any further lines that explain it, with no indent of their own.
  std::string message;
  SourceLine source;
};

struct Warning {
  WarningKind kind{};
  std::string message;
  /// As for a failure. A weak check has both, since a strict run makes it one.
  std::string at;
  SourceLine source;
};

/// A failure that shows while a step is being lowered, and that leaves the later steps without meaning.
class Fault : public std::runtime_error {
 public:
  Fault(FailureKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  FailureKind kind() const { return kind_; }

 private:
  FailureKind kind_;
};

/// How the rules that steps force were judged, where there was no data. A step counts each time that it is taken.
struct ForcedRuleCounts {
  int64_t total() const { return proved + tested + unchecked; }

  int64_t proved = 0;
  int64_t tested = 0;
  int64_t unchecked = 0;
};

}  // namespace shardsim::internal
