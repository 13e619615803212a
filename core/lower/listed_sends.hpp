#pragma once

#include <optional>
#include <vector>

#include "core/exec/code.hpp"

namespace shardsim::internal {

/// A box of one rank's tensor, and where it lands in another's.
struct ListedSend {
  int from;
  int to;
  Dims source;
  Dims target;
  /// If it is left out, the box reaches to the end of the sender's tensor.
  std::optional<Dims> shape;
};

/// By receiver. Throws ShapeMismatch for a box that its sender lacks, and for two that land on one element.
std::vector<std::vector<Piece>> pieces_of_sends(const std::vector<ListedSend>& sends, const Register& input,
                                                int world_size);

/// One round of sends among all ranks. Each ends with the smallest tensor that holds what it is sent, with zeros in the
/// gaps, or with a tensor of shape `nothing`.
Local emit_listed_sends(Code& code, const std::vector<ListedSend>& sends, const Local& input, const Dims& nothing);

}  // namespace shardsim::internal
