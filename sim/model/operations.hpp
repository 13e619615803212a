#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/layout/mesh.hpp"
#include "core/lower/rank_collective.hpp"
#include "core/ops/op.hpp"
#include "sim/model/origin.hpp"

namespace shardsim::internal {

/// Any ranks, in any order. Its address is its identity.
struct ListedGroup {
  std::string name;
  std::vector<int> ranks;
};

/// Who a rank communicates with: the others along some axes of a mesh, or those of a list.
using Group = std::variant<MeshAxes, std::shared_ptr<const ListedGroup>>;

/// Placements for a tensor whose mesh is known only once the steps before it have been lowered.
struct WrittenPlacements {
  struct ByName {
    std::string mesh_dim;
    Placement placement;
    Origin origin;

    bool operator==(const ByName&) const = default;
  };

  /// One for each mesh dimension; or some by name, with `R` for the rest.
  std::variant<Placements, std::vector<ByName>> given;
  Origin origin;

  bool operator==(const WrittenPlacements&) const = default;
};

/// What a step does to its operands.
namespace operation {

struct Call {
  std::shared_ptr<const Op> op;
  /// Bound.
  Args args;
  std::optional<Rule> forced_rule;
  /// For a random op on a per-rank tensor: the ranks that draw the same numbers.
  std::optional<Group> same_on;

  bool operator==(const Call&) const = default;
};

/// One call for each element. The operands come list after list, and a list of one serves every element.
struct ForEach {
  std::vector<Call> calls;
  std::vector<size_t> list_sizes;

  bool operator==(const ForEach&) const = default;
};

struct Redistribute {
  WrittenPlacements placements;
  std::optional<Mesh> to_mesh;

  bool operator==(const Redistribute& other) const {
    return placements == other.placements && to_mesh.has_value() == other.to_mesh.has_value() &&
           (!to_mesh || MeshAxes{*to_mesh} == MeshAxes{*other.to_mesh});
  }
};

struct ToLocal {
  std::optional<WrittenPlacements> grad_placements;

  bool operator==(const ToLocal&) const = default;
};

struct FromLocal {
  Mesh mesh;
  Placements placements;
  std::optional<Dims> shape;
  std::optional<Placements> grad_placements;

  bool operator==(const FromLocal& other) const {
    return MeshAxes{mesh} == MeshAxes{other.mesh} && placements == other.placements && shape == other.shape &&
           grad_placements == other.grad_placements;
  }
};

struct Unshard {
  /// If the operands' mesh has dimensions of these names, those are meant. On one dimension it may be left out.
  std::optional<MeshAxes> axes;
  std::string tag;
  Origin args_origin;

  bool operator==(const Unshard&) const = default;
};

struct Reshard {
  bool operator==(const Reshard&) const = default;
};

/// A second operand of an all-to-all holds its split sizes. One that is asynchronous is held under the step's output
/// name, until a wait names that.
struct Collective {
  /// What is known of a call that was recorded without its tensors. It stands in for the operands, and gives no result.
  struct Outline {
    DType dtype;
    std::vector<Dims> shapes;
    /// The other arguments that members must agree in.
    std::string detail;
    /// Whether the members' shapes may differ, as far as their `amounts` allow.
    bool is_uneven = false;
    std::optional<Amounts> amounts;

    bool operator==(const Outline&) const = default;
  };

  Group group;
  /// Its `groups` are set when it is lowered.
  RankCollective call;
  BackwardAs backward = BackwardAs::Adjoint;
  std::optional<Outline> outline;

  bool operator==(const Collective&) const = default;
};

struct Identity {
  /// Needed only by a backward that all-reduces.
  std::optional<Group> group;
  BackwardAs backward;

  bool operator==(const Identity&) const = default;
};

struct Coordinate {
  Group group;

  bool operator==(const Coordinate&) const = default;
};

struct GroupSize {
  Group group;

  bool operator==(const GroupSize&) const = default;
};

/// A send or a receive. One that does not block is held under the step's output name, until a wait names that.
struct MessageEnd {
  bool is_send;
  bool blocks;
  Group group;
  /// The peer's place in the group. Without one, the data goes `shift` places round it, as seen from both ends.
  std::optional<int> peer;
  int64_t shift = 0;
  std::string tag;
  /// A receive has both, and so has a send with no operand. Any other send is checked against those that it has.
  std::optional<DType> dtype;
  std::optional<Dims> shape;
  /// What messages call the tensor, where the program has no name for it.
  std::string label;
  std::string batch;

  bool operator==(const MessageEnd&) const = default;
};

/// With no operands, it waits for all that is held.
struct Wait {
  bool operator==(const Wait&) const = default;
};

struct Leaf {
  bool operator==(const Leaf&) const = default;
};

/// A second operand is the gradient of the first.
struct Backward {
  bool accumulates = false;

  bool operator==(const Backward&) const = default;
};

/// Gives its operands, for the step's expectations.
struct Check {
  bool operator==(const Check&) const = default;
};

/// Says that the program takes something for granted, which makes a pass worth less.
struct OnTrust {
  std::string reason;

  bool operator==(const OnTrust&) const = default;
};

/// A step that is bad input. That is reported only if the step is reached, so that errors and faults come in the
/// program's order.
struct Unreadable {
  std::string error;

  bool operator==(const Unreadable&) const = default;
};

}  // namespace operation

using Operation =
    std::variant<operation::Call, operation::ForEach, operation::Redistribute, operation::ToLocal, operation::FromLocal,
                 operation::Unshard, operation::Reshard, operation::Collective, operation::Identity,
                 operation::Coordinate, operation::GroupSize, operation::MessageEnd, operation::Wait, operation::Leaf,
                 operation::Backward, operation::Check, operation::OnTrust, operation::Unreadable>;

}  // namespace shardsim::internal
