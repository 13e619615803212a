#pragma once

#include "core/lower/lowering.hpp"
#include "sim/judges/findings_log.hpp"
#include "sim/judges/proofs/forced_rules.hpp"
#include "sim/judges/values/comparer.hpp"
#include "sim/judges/values/observed.hpp"
#include "sim/judges/values/rounding.hpp"
#include "sim/model/settings.hpp"
#include "sim/runtime/engine.hpp"

namespace shardsim::internal {

class GradientReference;

/// Compares each placed result with one device's. The reference is given the reassembled operands of the sharded
/// run, so rounding does not pile up or flip a mask; it reads no rule and no plan.
class Checker final : public Observer {
 public:
  using Place = FindingsLog::Place;
  using Look = std::function<void(const std::vector<Observed>& values, Place place, Ranks ranks)>;

  /// `root` is the mesh that the others are derived from, which helps to explain a failure.
  Checker(Engine& engine, std::optional<Mesh> root, const RunSettings& settings, FindingsLog& log, Hearing hearing)
      : engine_(engine),
        code_(engine.code()),
        root_(std::move(root)),
        settings_(settings),
        log_(log),
        comparer_(hearing),
        forced_rules_(settings_, log) {}

  void computed(const Recorded& call, bool rule_was_forced) override;
  void moved(const Value& from, const Value& to, double bytes) override;
  void declared(const Value& value) override;
  void differentiated(std::shared_ptr<TrueGradients> gradients) override;

  void dropped_gradient(const std::string& name, int receiver, int sender) override;
  void drew_by_rank() override { has_draws_by_rank_ = true; }

  /// Has the true gradients worked out once, for any number of calls of `expect_gradient`.
  std::shared_ptr<GradientReference> refer_to(std::shared_ptr<TrueGradients> gradients);
  /// `value` must be the gradient of leaf number `leaf`: all of it, or if it is per-rank that rank's shard.
  void expect_gradient(const Value& value, const std::shared_ptr<GradientReference>& reference, size_t leaf,
                       const Expectation::Gradient& names, StatedTolerance tolerance);
  void loaded(const Value& value, const Fill& fill);

  /// Emits a check of `values` for the current ranks, unless the settings leave it out.
  void observe(Values values, bool needs_reference, Look look);
  std::string diagnosis(const Observed& result, int rank, const Tensor& wanted) const;
  /// A number of a difference, in as many digits as this run has of it.
  std::string spelt(const Scalar& number, DType dtype) const;
  World& world() { return code_.world; }
  FindingsLog& log() { return log_; }
  Comparer& comparer() { return comparer_; }
  /// Warns, unless `checked` has all of `ranks`.
  void note_unchecked(Ranks ranks, const Partition* checked, Place place);

  /// A tensor that the current step says its result equals, or null. It lets a replica mismatch be explained.
  void set_expected_result(Value value) { expected_result_ = std::move(value); }

 private:
  struct Mismatch {
    FailureKind kind;
    std::string message;
  };

  /// What a check needs of a call, beside its operands and results.
  struct CheckedCall {
    const Op* op;
    Args args;
    size_t input_count;
    bool rule_was_forced;
  };

  /// `reference` lacks only what was got.
  std::optional<Mismatch> judge(const Subject& subject, const Observed& result, int rank, Ranks ranks,
                                Question reference);
  std::optional<Mismatch> judge_replicas(const Subject& subject, const Observed& result,
                                         const std::function<Tensor(int rank)>& wanted);
  std::optional<Tensors> errors_of(const Computation& computation, int64_t terms);
  /// Trying the usual causes takes copies of the tensor, which must not overrun the limit on memory.
  bool has_room_to_explain(const Tensor& wanted) const;
  /// Names a replicated operand that `got` counts once for each of its pieces, if there is one.
  std::string repeated_operand(const CheckedCall& call, const std::vector<Observed>& values, const Tensors& operands,
                               size_t output, const Tensor& got) const;
  void check_call(const CheckedCall& call, const std::vector<Observed>& values, Place place, Ranks ranks);
  Question true_gradient(const Subject& subject, GradientReference& reference, size_t leaf, int rank, const Tensor& got,
                         Ranks ranks);
  std::optional<Mismatch> judge_gradient(const Subject& subject, const Observed& gradient, GradientReference& reference,
                                         size_t leaf, Ranks ranks, StatedTolerance tolerance);
  std::optional<Mismatch> judge_own_gradient(const Subject& subject, const Observed& gradient, int rank,
                                             Question question, StatedTolerance tolerance);
  bool is_within(const Subject& subject, const Tensor& got, const Tensor& wanted, StatedTolerance tolerance);

  Engine& engine_;
  Code& code_;
  std::optional<Mesh> root_;
  RunSettings settings_;
  FindingsLog& log_;
  Comparer comparer_;
  ForcedRules forced_rules_;
  Value expected_result_;
  /// Whether a rule has been forced, or per-rank code has given a placed tensor.
  bool has_claims_ = false;
  bool has_draws_by_rank_ = false;
};

}  // namespace shardsim::internal
