#pragma once

#include "core/lower/lowering.hpp"
#include "sim/judges/findings_log.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/model/settings.hpp"
#include "sim/runtime/engine.hpp"

namespace shardsim::internal {

/// A value as a check sees it: whole in each copy of its mesh if it is placed, else as each rank has it.
class Observed {
 public:
  Observed(World& world, const Value& value, const Shards& shards);

  /// Ranks of one class see the same. Those in a copy of the mesh that lacks a shard are left out.
  const Partition* classes() const { return classes_; }
  Whole on(int rank) const;

  const Value value;
  const Shards shards;

 private:
  const Partition* classes_;
  std::shared_ptr<Wholes> wholes_;
};

/// Compares each placed result with one device's. The reference is given the reassembled operands of the sharded
/// run, so rounding does not pile up or flip a mask; it reads no rule and no plan.
class Checker final : public Observer {
 public:
  using Place = FindingsLog::Place;
  using Look = std::function<void(const std::vector<Observed>& values, Place place, Ranks ranks)>;

  /// `root` is the mesh that the others are derived from, which helps to explain a failure.
  Checker(Engine& engine, std::optional<Mesh> root, const RunSettings& settings, FindingsLog& log)
      : engine_(engine), code_(engine.code()), root_(std::move(root)), settings_(settings), log_(log) {}

  void computed(const Recorded& call, bool rule_was_forced) override;
  void moved(const Value& from, const Value& to, double bytes) override;
  void declared(const Value& value) override;
  void differentiated(std::shared_ptr<TrueGradients> gradients) override;

  /// Emits a check of `values` for the current ranks, unless the settings leave it out.
  void observe(Values values, bool needs_reference, Look look);
  std::string diagnosis(const Observed& result, int rank, const Tensor& wanted) const;
  /// Warns, unless `checked` has all of `ranks`.
  void note_unchecked(Ranks ranks, const Partition* checked, Place place);

  /// A tensor that the current step says its result equals, or null. It lets a replica mismatch be explained.
  void set_expected_result(Value value) { expected_result_ = std::move(value); }

 private:
  struct Reference {
    Tensor value;
    int64_t terms;
    /// Undefined if nothing but the result's own rounding is allowed.
    std::function<Tensor(uint64_t samples)> noise;
    bool merges_non_finite;
  };
  struct Mismatch {
    FailureKind kind;
    std::string message;
  };

  std::optional<Mismatch> judge(const Observed& result, int rank, Ranks ranks, const Reference& reference) const;
  std::optional<Mismatch> judge_replicas(const Observed& result, const std::function<Tensor(int rank)>& wanted) const;
  void check_call(const Recorded& call, bool rule_was_forced, const std::vector<Observed>& values, Place place,
                  Ranks ranks);
  void check_gradients(TrueGradients& truth, const std::vector<Observed>& values, Place place, Ranks ranks);

  Engine& engine_;
  Code& code_;
  std::optional<Mesh> root_;
  RunSettings settings_;
  FindingsLog& log_;
  Value expected_result_;
};

}  // namespace shardsim::internal
