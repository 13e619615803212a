#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/layout/spec.hpp"
#include "sim/model/operations.hpp"
#include "sim/model/transport.hpp"

namespace shardsim::internal {

/// The whole value that a tensor starts with.
namespace fill {

/// Normal for floats, small for integers, a coin for bools. An element depends on the seed and its index alone.
struct Random {};
/// Random integers in [low, high).
struct Range {
  int64_t low;
  int64_t high;
};
/// In [0, 1).
struct Uniform {};
/// True with this probability.
struct Chance {
  double probability;
};
/// Each element's row-major index, but for the first.
struct Arange {
  int64_t first = 0;
};
/// Each rank's shard, by rank, on the host.
struct Shards {
  Tensors by_rank;
};
/// Row-major bytes in a file, which are read only when a step needs them.
struct Stored {
  std::filesystem::path file;
  int64_t offset;
};

}  // namespace fill

/// A Scalar is every element; a Tensor, on the host, is the whole value.
using Fill = std::variant<fill::Random, fill::Range, fill::Uniform, fill::Chance, fill::Arange, Scalar, Tensor,
                          fill::Shards, fill::Stored>;

struct TensorDeclaration {
  std::string name;
  Spec spec;
  Fill fill;
  bool requires_grad = false;
  Origin origin;
};

/// A tensor's name.
struct Operand {
  std::string name;
  Origin origin;

  bool operator==(const Operand&) const = default;
};

/// Numbers for a tensor whose shape is known only once its step has been lowered.
struct Literal {
  /// Row-major.
  std::vector<Scalar> values;
  /// The length of the lists at each depth, or -1 where they differ. Empty for one flat list.
  std::vector<int64_t> nesting;
  Origin origin;

  bool operator==(const Literal&) const = default;
};

/// How often a rank makes each kind of collective, send or receive. No count is zero.
using CallCounts = std::map<std::string, int>;

/// What a step says of one of its results.
struct Expectation {
  struct Gradient {
    Operand of;
    Operand by;

    bool operator==(const Gradient&) const = default;
  };

  std::optional<WrittenPlacements> placements;
  std::optional<DType> dtype;
  std::optional<Dims> shape;
  std::optional<Literal> data;
  std::optional<Operand> equals;
  std::optional<Gradient> gradient;
  /// Whether it must be what the same program gives on a mesh of one rank.
  bool as_one_rank = false;
  /// These two are by rank, or empty. Only the entries of the ranks that take the step count.
  std::vector<Dims> local_shapes;
  std::vector<Literal> shards;
  std::optional<CallCounts> calls;
  Origin origin;

  bool operator==(const Expectation&) const = default;
};

struct Expectations {
  std::vector<Expectation> items;
  /// Otherwise the one item is for every result.
  bool is_by_result = false;
  Origin origin;

  bool operator==(const Expectations&) const = default;
};

/// Who takes a step, and in which iterations. All its parts must be met, and an empty list is met by all.
struct When {
  struct Places {
    MeshAxes axes;
    std::vector<int> places;
  };

  std::vector<int> ranks;
  std::vector<Places> coordinates;
  std::vector<int> iterations;
  Origin origin;
};

struct Step {
  Operation operation;
  /// The op or kind of step, as messages call it.
  std::string op;
  std::vector<Operand> operands;
  std::vector<std::string> outputs;
  /// What a failure of the step is `at`.
  std::string subject;
  std::optional<Expectations> expect;
  When when;
  /// For a generated step, the line of the program that it came from.
  std::optional<SourceLine> source;
  Origin origin;
  /// The copies that a repeat makes of one step share this number.
  size_t written = 0;
};

/// A step's place in the program. One that no index of its repeat changes has a place for each.
struct Occurrence {
  size_t step;
  /// Tells apart the blocks that a backward runs again; 0 outside them.
  int recomputed_block = 0;
};

/// What one call along a mesh dimension is taken to cost.
struct Link {
  double latency_seconds;
  double bytes_per_second;
};

/// By the name of a mesh dimension.
using Links = std::map<std::string, Link>;

/// What expected values may be off by, where that is not the usual amount for their dtype.
struct StatedTolerance {
  std::optional<double> relative;
  std::optional<double> absolute;
};

/// What a scenario's steps and recorded calls both become. The C++ API makes the same tensors and operations, and has
/// each run as it comes.
struct Program {
  int ranks = 0;
  /// The one that the others are derived from, if there are any.
  std::optional<Mesh> mesh;
  std::vector<TensorDeclaration> tensors;
  /// With their indices filled in, and the order in which they are taken.
  std::vector<Step> steps;
  std::vector<Occurrence> order;
  int iterations = 1;
  StatedTolerance tolerance;
  Links links;
  std::optional<Transport> transport;
  /// Otherwise a check that has to be skipped makes the program bad input.
  bool may_skip_checks = false;
  Origin tensors_origin;
  Origin steps_origin;
};

}  // namespace shardsim::internal
