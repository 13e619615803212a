#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// A user's op: calls of other ops on named values. A name may be assigned again.
struct Composition {
  struct Call {
    std::shared_ptr<const Op> op;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    /// Bound.
    Args args;
  };

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Call> calls;
};

/// An op whose forward and gradient run the calls in turn. It has no rules: placed operands go through the calls one
/// by one. Refuses a name that is read before it is assigned, and nesting or a total of calls past the limits.
std::shared_ptr<const Op> compose(std::string name, Composition composition);

}  // namespace shardsim::internal
