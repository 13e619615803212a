#pragma once

#include <memory>

#include "core/layout/spec.hpp"
#include "core/plan/direct_sends.hpp"
#include "core/plan/plan.hpp"

namespace shardsim::internal {

/// A plan from one mesh to another.
struct Handover {
  /// On the source's mesh. It reduces what is pending, where that costs less than sending every piece.
  Plan before;
  /// Whether every piece is sent, and reduced where it arrives. The layouts of `sends` then have one more dimension, in
  /// front, which numbers the pieces.
  bool sends_pieces = false;
  std::shared_ptr<const DirectSends> sends;
  /// What the target's mesh then holds, and the local step that makes a Partial of it.
  Layout arrived;
  Plan after;

  double elements() const { return before.elements() + sends->elements(); }
  bool sends_anything() const { return sends->elements() > 0; }
  int calls() const { return before.calls() + (sends_anything() ? 1 : 0); }
};

/// Between two specs of one tensor, on meshes of one world.
Handover plan_handover(const Spec& from, const Spec& to);

}  // namespace shardsim::internal
