#include "core/plan/exchange.hpp"

#include <algorithm>

namespace shardsim::internal {
namespace {

/// Past this many sends, listing them would take longer than spreading them is worth.
constexpr int64_t most_listed_sends = int64_t{1} << 22;

template <class Predicate>
MeshDims dims_where(const Layout& layout, const Predicate& holds) {
  MeshDims dims;
  for (int dim = 0; dim < layout.mesh_shape().size(); ++dim) {
    if (layout.mesh_shape()[dim] > 1 && holds(dim)) dims.push_back(dim);
  }
  return dims;
}

struct Traffic {
  int64_t most_sent = 0;
  /// Each rank sends at most its whole shard to one other, and receives its whole target from at most one.
  bool is_permutation = true;
};

/// Deals each shard's sends to its replicas in turn, and records them in `senders`.
Traffic deal_sends(const Layout& from, const Overlap& overlap, Senders& senders) {
  const Dims& mesh_shape = from.mesh_shape();
  const int64_t ranks = count_along(mesh_shape, senders.receiver_dims);
  const int64_t replicas = count_along(mesh_shape, senders.replica_dims);
  std::vector<int64_t> sent(ranks);
  std::vector<int> turn(ranks);
  senders.replicas.resize(ranks);
  Traffic traffic;
  Dims receiver = Dims::filled(mesh_shape.size(), 0);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    set_along(mesh_shape, senders.receiver_dims, rank, receiver);
    std::vector<Overlap::Supply> supplies = overlap.supplies(receiver);
    for (auto& [supplier, elements] : supplies) {
      if (!(supplier == receiver)) {
        set_along(mesh_shape, senders.replica_dims, 0, supplier);
        int& next = turn[index_along(mesh_shape, senders.receiver_dims, supplier)];
        set_along(mesh_shape, senders.replica_dims, next++ % replicas, supplier);
        int64_t& load = sent[index_along(mesh_shape, senders.receiver_dims, supplier)];
        traffic.is_permutation = traffic.is_permutation && load == 0 && supplies.size() == 1 &&
                                 elements == product(from.local_shape(supplier));
        load += elements;
        traffic.most_sent = std::max(traffic.most_sent, load);
      }
      senders.replicas[rank].push_back(static_cast<int>(index_along(mesh_shape, senders.replica_dims, supplier)));
    }
  }
  return traffic;
}

}  // namespace

int64_t most_lacking(const Overlap& overlap, const Layout& from, const Layout& to) {
  const MeshDims dims =
      dims_where(from, [&](int dim) { return from.placement(dim).is_shard() || to.placement(dim).is_shard(); });
  Dims coordinates = Dims::filled(from.mesh_shape().size(), 0);
  int64_t most = 0;
  for (int64_t rank = 0; rank < count_along(from.mesh_shape(), dims); ++rank) {
    set_along(from.mesh_shape(), dims, rank, coordinates);
    most = std::max(most, overlap.lacking(coordinates));
  }
  return most;
}

PlanStep plan_exchange(const Layout& from, const Layout& to, const std::shared_ptr<const Overlap>& overlap) {
  const Dims& mesh_shape = from.mesh_shape();
  const int64_t received = most_lacking(*overlap, from, to);
  PlanStep step{CollectiveKind::Exchange, overlap->crossed(), from, to, 0, overlap};
  const MeshDims receivers =
      dims_where(from, [&](int dim) { return from.placement(dim).is_shard() || to.placement(dim).is_shard(); });

  if (count_along(mesh_shape, receivers) * overlap->most_suppliers() > most_listed_sends) {
    // No rank sends more than its whole shard to each of the target's replicas in its group.
    const MeshDims copies =
        dims_where(from, [&](int dim) { return step.dims.contains(dim) && !to.placement(dim).is_shard(); });
    step.elements = std::max(static_cast<double>(received), static_cast<double>(product(from.largest_shape())) *
                                                                static_cast<double>(count_along(mesh_shape, copies)));
    return step;
  }

  Senders unspread{receivers};
  Traffic traffic = deal_sends(from, *overlap, unspread);
  // Replicas along a dimension that the target does not split either have as many receivers of their own.
  Senders spread{receivers, dims_where(from, [&](int dim) {
                   return from.placement(dim).is_replicate() && to.placement(dim).is_shard();
                 })};
  if (traffic.most_sent > received && !spread.replica_dims.empty()) {
    if (const Traffic lighter = deal_sends(from, *overlap, spread); lighter.most_sent < traffic.most_sent) {
      traffic = lighter;
      step.dims =
          dims_where(from, [&](int dim) { return step.dims.contains(dim) || spread.replica_dims.contains(dim); });
      step.senders = std::make_shared<const Senders>(std::move(spread));
    }
  }
  if (traffic.is_permutation) step.kind = CollectiveKind::PermuteRanks;
  step.elements = static_cast<double>(std::max(received, traffic.most_sent));
  return step;
}

}  // namespace shardsim::internal
