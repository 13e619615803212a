#pragma once

#include "sim/input/meshes.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Of steps, and of tensors, with repeats written out.
inline constexpr int64_t most_steps = 1'000'000;

/// A "repeat", which must not take the total of `so_far`, and `each` for every time, past the limit.
int read_repeat(const Node& repeat, size_t so_far, size_t each);

/// A scenario's "tensors", with repeats written out. Throws InputError.
std::vector<TensorDeclaration> read_tensors(const Node& tensors, const Meshes& meshes);

}  // namespace shardsim::internal
