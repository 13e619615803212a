#pragma once

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// An op's name and parameters, read from text such as `sum(Tensor self, int[]? dim, bool keepdim=false)`.
///
///   Tensor, Mask          a tensor in "in". A Mask is bool. `Tensor...` repeats.
///   Operand, Fill         a tensor in "in", or a number in "args". A Fill is 0-dim, and takes the result's dtype.
///                         A default stands in for an absent one, and takes no part in type promotion.
///   Scalar, int, int[], int|int[], bool, dtype, str, {one|other}, int[]|{one|other}
///
/// A `?` after the type lets it be left out, and `name|alias` gives it more names.
///
/// After ` like ` comes the op's default call, as `shardsim rules` takes operands and arguments, with a space between
/// each and the next: `like m,n {shape:[k],dtype:int64,range:[0,m]} dim=0`. An op needs one only if it has a required
/// argument, or if a matrix for each required operand will not do.
struct Signature {
  struct Slot {
    std::string type;
    std::string name;
    bool takes_tensor;
    /// An Operand's default.
    std::optional<Scalar> stand_in;
  };

  explicit Signature(std::string_view declared);

  /// With its name, operands, parameters and default call set.
  Op op;
  /// Every parameter, in order.
  std::vector<Slot> slots;
};

}  // namespace shardsim::internal
