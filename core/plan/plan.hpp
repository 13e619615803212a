#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "core/plan/overlap.hpp"

namespace shardsim::internal {

/// Which replica sends each supply of an exchange.
struct Senders {
  /// The mesh dimensions that a receiver is told apart by, and those that hold the replicas.
  MeshDims receiver_dims;
  MeshDims replica_dims;
  /// For each receiver, a replica for each of its supplies.
  std::vector<std::vector<int>> replicas;
};

/// One collective, or one local cut. Each rank sends only what the target needs of its shard, so a slice that could
/// come before a gather is part of the gather.
struct PlanStep {
  CollectiveKind kind;
  MeshDims dims;
  Layout from;
  Layout to;
  /// The most that one rank sends or receives, padding included.
  double elements;
  std::shared_ptr<const Overlap> overlap;
  /// Null where every rank is supplied from its own coordinates along the replicated dimensions.
  std::shared_ptr<const Senders> senders;

  double bytes(DType dtype) const { return std::ceil(elements * size_of(dtype)); }
  /// A reduction in groups of one is only arithmetic.
  bool communicates() const { return count_along(from.mesh_shape(), dims) > 1; }
};

struct Plan {
  std::vector<PlanStep> steps;

  double elements() const {
    double total = 0;
    for (const PlanStep& step : steps) total += step.elements;
    return total;
  }
  int calls() const { return static_cast<int>(std::ranges::count_if(steps, &PlanStep::communicates)); }
};

/// A plan between any two layouts of one tensor. It is a single named collective, unless another plan saves a fifth
/// of the bytes.
Plan make_plan(const Layout& from, const Layout& to);

/// What the neediest rank lacks, which no plan can beat. Partials are taken as if they were replicas.
int64_t lower_bound_elements(const Layout& from, const Layout& to);

}  // namespace shardsim::internal
