#pragma once

#include "core/lower/lowering.hpp"
#include "sim/model/program.hpp"
#include "sim/runtime/engine.hpp"

namespace shardsim::internal {

/// Part of a group takes an all_to_all with split sizes. Its shapes need every member's sizes, so lowering stops.
struct IncompleteGroup : Fault {
  IncompleteGroup(const std::string& message, int present, int absent)
      : Fault(FailureKind::Deadlock, message), present(present), absent(absent) {}

  /// Two members of one group.
  int present;
  int absent;
};

/// Lowers operations on values, for the code's current ranks. Its methods throw Refusal or InputError for bad input,
/// and Fault or ShapeMismatch for a program that cannot go on.
class StepLowering {
 public:
  /// Whoever judges the run. The shapes after an all_to_all with split sizes depend on values, so that step needs it.
  class Supervisor {
   public:
    virtual ~Supervisor() = default;
    /// Runs what has been lowered so far, and says whether nothing fatal was found in it.
    virtual bool catch_up() = 0;
    virtual void warn(Warning warning) = 0;
    /// Of the step that is being lowered.
    virtual void warn_of_weak_check(std::string_view reason) = 0;
  };

  StepLowering(Engine& engine, Lowering& lowering, Supervisor& supervisor, bool has_data)
      : engine_(engine), code_(engine.code()), lowering_(lowering), supervisor_(supervisor), has_data_(has_data) {}

  Value load(const TensorDeclaration& tensor, uint64_t seed);
  /// For the random numbers of the next step.
  void set_seed(uint64_t seed) { seed_ = seed; }
  /// Gives the results. `name` is what a receive calls its tensor. A wait, a leaf, a backward and a call that does not
  /// block need a program's names, and are for ProgramLowering.
  Values lower(const Operation& operation, const Values& operands, const std::string& name);
  Pending post(const operation::MessageEnd& end, const Values& operands, const std::string& name);

 private:
  using SplitSizes = std::vector<std::vector<int64_t>>;

  Values apply(const operation::Call& call, const Values& operands);
  Values apply(const operation::ForEach& each, const Values& operands);
  Values apply(const operation::Redistribute& move, const Values& operands);
  Values apply(const operation::ToLocal& crossing, const Values& operands);
  Values apply(const operation::FromLocal& crossing, const Values& operands);
  Values apply(const operation::Unshard& unshard, const Values& operands);
  Values apply(const operation::Reshard& reshard, const Values& operands);
  Values apply(const operation::Collective& collective, const Values& operands);
  Values apply(const operation::Identity& identity, const Values& operands);
  Values apply(const operation::Coordinate& coordinate, const Values& operands);
  Values apply(const operation::GroupSize& size, const Values& operands);
  Values apply(const operation::OnTrust& trust, const Values& operands);

  Value draw(const operation::Call& call, const Value& like);
  void emit_outline(const RankCollective& call, const operation::Collective::Outline& outline);
  SplitSizes split_sizes(const RankCollective& call, const Value& data, const Value& sizes);
  SplitSizes computed_split_sizes(const Value& sizes, int count);

  Engine& engine_;
  Code& code_;
  Lowering& lowering_;
  Supervisor& supervisor_;
  bool has_data_;
  uint64_t seed_ = 0;
};

}  // namespace shardsim::internal
