#pragma once

#include "core/tensor/math.hpp"

// Scatters and scans that no kernel skeleton does, made of those that there are. None costs more than a sort.
// An `index` is an integer tensor of the shape of its `values`, which is that of `table` but along `dim`.
namespace shardsim::internal {

/// How often `index` names each of `size` positions along `dim`, as Int64. Its other dimensions broadcast to those of
/// `index`.
Tensor times_named(const Tensor& index, int dim, int64_t size);
/// Where several values have one position, the last stays.
Tensor scatter_copy(const Tensor& table, int dim, const Tensor& index, const Tensor& values);
/// Each position that is named gets the fold of its values, and with `includes_table` of what it held.
Tensor scatter_fold(Fold fold, const Tensor& table, int dim, const Tensor& index, const Tensor& values,
                    bool includes_table);

/// The fold of each element and those before it along `dim`. With sorted `keys`, of only those that share its key.
Tensor running_fold(Fold fold, const Tensor& values, int dim, const Tensor& keys = {});

/// Refuses an element of `index` that is outside [0, size).
void check_positions(const Tensor& index, int64_t size);
/// Where `held`, which lists distinct positions below `size`, has each element of `index`; its length if nowhere.
Tensor places_in(const Tensor& held, int64_t size, const Tensor& index);
/// `x`, and then one more position of zeros along `dim`, to take what belongs to no place.
Tensor with_spare_place(const Tensor& x, int dim);

}  // namespace shardsim::internal
