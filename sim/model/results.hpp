#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sim/model/findings.hpp"
#include "sim/model/pictures.hpp"
#include "sim/model/training.hpp"

namespace shardsim::internal {

/// A counterexample to a rule, as a program of one step that forces the rule and so fails.
struct Replay {
  struct Input {
    std::vector<int64_t> shape;
    DType dtype{};
    std::vector<std::string> placements;
    /// Row-major: the whole value, or for a Partial, whose pieces matter, each rank's shard.
    std::vector<Scalar> data;
    ShardValues shards;
  };

  std::vector<int64_t> mesh;
  std::vector<Input> inputs;
  size_t output_count = 0;
  std::shared_ptr<const Op> op;
  /// Bound.
  Args args;
};

struct RuleVerdict {
  std::string op;
  /// The op with its arguments, for people: "mean(dim=[0])".
  std::string call;
  std::string rule;
  /// "always", "nonempty", "even" or "invalid".
  std::string verdict;
  int trials = 0;
  /// Found by discovery, and not named by the entry.
  bool discovered = false;
  std::optional<Replay> counterexample;
  /// The kinds of special value that break a rule which otherwise holds, where those were tried.
  std::vector<std::string> broken_by;
  /// The counterexample in words, where a failure shows it or pictures are kept.
  std::string explanation;
  /// Whether a failure is about it.
  bool is_blamed = false;
  /// Which entry of the scenario's "rules" it belongs to.
  int entry = 0;
  /// A rule that holds has one of these: the derivation of its verdict, in a few lines, or why it is only tested.
  std::string proof;
  std::string unproved_because;
};

struct RuleOutcome {
  std::vector<RuleVerdict> verdicts;
  std::vector<Failure> failures;
  std::vector<Warning> warnings;
};

struct MoveResult {
  /// In the short spellings.
  std::vector<std::string> from;
  std::vector<std::string> to;
  CallCounts collectives;
  int64_t bytes = 0;
  /// For a move with no Partial: what the neediest rank lacks, or between meshes the least that direct sends need.
  std::optional<int64_t> lower_bound;
  /// Whether its elements were compared.
  bool checked = false;
  /// Only with pictures, and in a long sweep only for some moves.
  std::shared_ptr<const MovePicture> picture;
};

/// Calls of one kind of collective over one set of mesh dimensions, on the rank that makes most.
struct Traffic {
  std::string collective;
  std::string mesh_dim;
  int64_t calls = 0;
  double bytes = 0;
  /// From the scenario's "links", if they cover its mesh dimensions.
  std::optional<double> estimated_seconds;
};

/// What a tensor's memory is for.
enum class MemoryUse : uint8_t { Parameters, Gradients, OptimizerState, Activations, Buffers };
inline constexpr auto memory_use_names =
    std::to_array<std::string_view>({"parameters", "gradients", "optimizer_state", "activations", "buffers"});
using BytesByUse = std::array<double, memory_use_names.size()>;

/// What some ranks each need.
struct RankMemory {
  std::vector<int> ranks;
  double peak_bytes = 0;
  /// Of the tensors that require a gradient.
  double parameter_bytes = 0;
  /// Of each of these ranks.
  std::vector<Traffic> traffic;
  /// These add up to the peak.
  BytesByUse at_peak{};
};

struct ScenarioResult {
  bool passed() const { return failures.empty(); }

  std::string name;
  SourceLine source;
  /// Of meshes, rules, redistributions and then the program.
  std::vector<Failure> failures;
  /// What failed in a scenario whose first failure is the one that "expect_failure" names.
  std::vector<Failure> expected_failures;
  std::vector<Warning> warnings;
  bool checked_groups = false;
  std::vector<RuleVerdict> rules;
  std::vector<MoveResult> moves;
  /// Over all iterations.
  int64_t steps = 0;
  /// Comparisons of values in the program and the redistributions: those made, and those that the settings left out.
  int64_t checks = 0;
  int64_t checks_not_run = 0;
  /// Only with `shapes_only`.
  ForcedRuleCounts forced_rules;
  /// Whether a higher limit on memory might have settled or explained more.
  bool lacked_memory = false;
  std::vector<Traffic> traffic;
  /// Only with `shapes_only` or `pictures`; the largest peak first.
  std::vector<RankMemory> memory;
  /// These two only with `pictures`.
  std::vector<TensorPicture> tensors;
  Timeline timeline;
  /// Only of a launched script.
  std::optional<TrainingSummary> training;
};

struct Report {
  bool passed() const { return errors.empty() && std::ranges::all_of(scenarios, &ScenarioResult::passed); }

  std::string backend;
  uint64_t seed = 0;
  /// In the input's order.
  std::vector<ScenarioResult> scenarios;
  /// One for each file or scenario that is bad input, and so has no result.
  std::vector<std::string> errors;
};

}  // namespace shardsim::internal
