#pragma once

#include "core/exec/code.hpp"

namespace shardsim::internal {

/// What the backward of an explicit all-reduce or `identity` does.
enum class BackwardAs : uint8_t { Adjoint, Identity, AllReduce };

/// A collective as per-rank code, or a user's plan, writes it: in terms of each rank's own tensor.
struct RankCollective {
  CollectiveKind kind;
  const Groups* groups;
  Placement reduction = Placement::partial();
  /// The dimensions that are cut, and joined. They may count from the end.
  int64_t split_dim = 0;
  int64_t concat_dim = 0;
  /// A broadcast's source, as a place in the group.
  int source = 0;
  /// For a permutation, the place that each place receives from; -1 gives zeros.
  std::vector<int> sources;
  /// For an all-to-all with split sizes: by rank, how much it sends to each member of its group.
  std::shared_ptr<const std::vector<std::vector<int64_t>>> split_sizes;
  /// As in a plan, members' shapes may differ: splits follow torch.chunk, and a gather pads each piece to the
  /// largest, joins them, and cuts the tail back to the sum of their true sizes.
  bool pads = false;
  std::string tag;
  std::string name;
  /// What a sum is divided by, where that is neither 1 nor an average's group size.
  std::optional<int64_t> divisor;
  bool is_async = false;

  friend bool operator==(const RankCollective&, const RankCollective&) = default;
};

/// Each place receives from the one `shift` before it, round the ring.
std::vector<int> ring_sources(int size, int64_t shift);

/// `input` is null for a barrier, and so is the result. The collective is the last instruction that is emitted.
Local emit_collective(Code& code, const RankCollective& call, const Local& input);

/// What makes up the output of `rank`, once `emit_collective` has accepted the call.
std::vector<Piece> pieces_for(const RankCollective& call, const Register& input, int rank);

/// Emits the true adjoint, which is also the gradient of PyTorch's functional collective.
Local emit_adjoint(Code& code, RankCollective call, const Local& gradient);

}  // namespace shardsim::internal
