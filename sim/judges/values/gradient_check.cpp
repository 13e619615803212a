// The checker's comparison of the sharded gradients with the true ones.
#include <fmt/format.h>

#include "core/exec/executor.hpp"
#include "sim/judges/values/checker.hpp"
#include "sim/judges/values/rounding.hpp"

namespace shardsim::internal {
namespace {

/// Runs the code for the true gradients on the host, as often as the noise needs.
class TrueRun {
 public:
  TrueRun(TrueGradients& truth, std::span<const Observed> saved, const Machine& host)
      : truth_(truth), saved_(saved), machine_(host), scheduler_(truth.code), actions_(scheduler_.advance()) {}

  /// False if some ranks that it needs are not in this backward, or lack a whole value.
  bool is_possible() const {
    World& world = machine_.world;
    for (size_t i = 0; i < saved_.size(); ++i) {
      if (!world.covers(world.support(saved_[i].classes()), truth_.saved[i].copy->ranks)) return false;
    }
    return scheduler_.is_finished();
  }

  /// The gradient of each leaf, with what it is computed from, and each result on the way, nudged by `steps`.
  std::vector<Shards> run(double steps, uint64_t seed) {
    for (const Instruction& instruction : truth_.code.instructions) {
      for (const Local& output : instruction.outputs) output->data = {};
    }
    for (size_t i = 0; i < saved_.size(); ++i) truth_.saved[i].copy->data = copy_of(saved_[i], steps, mix(seed, i));
    Executor executor(truth_.code, machine_);
    executor.keeps_instructions = true;
    uint64_t results = saved_.size();
    const Disturbance nudge = [&](const Tensor& x) { return nudged(x, {}, steps, mix(seed, results++)); };
    if (steps > 0) executor.disturbance = &nudge;
    for (const Action& action : actions_) executor.run(action);
    executor.settle();
    if (executor.refusal) throw Refusal(executor.refusal->cause);
    std::vector<Shards> gradients;
    gradients.reserve(truth_.leaves.size());
    for (const TrueGradients::Leaf& leaf : truth_.leaves) gradients.push_back(leaf.truth->data);
    return gradients;
  }

 private:
  Shards copy_of(const Observed& value, double steps, uint64_t seed) const {
    Shards copy = value.shards;
    if (!value.value->is_placed()) {
      for (Tensor& block : copy.blocks) block = steps > 0 ? nudged(block, {}, steps, seed) : block;
      return copy;
    }
    copy = {machine_.maps.get(value.classes(), value.classes())};
    for (const int rank : value.classes()->first_rank) {
      const Whole whole = value.on(rank);
      copy.blocks.push_back(steps > 0 ? nudged(whole.value, whole.spread, steps, seed) : whole.value);
    }
    return copy;
  }

  TrueGradients& truth_;
  std::span<const Observed> saved_;
  Machine machine_;
  Scheduler scheduler_;
  std::vector<Action> actions_;
};

Tensor sum_of_copies(World& world, const Mesh& mesh, const Shards& wholes) {
  Tensor sum;
  for (const int rank : world.groups(mesh, mesh.all_dims())->partition->first_rank) {
    sum = sum.defined() ? sum + widened(wholes.on(rank)) : widened(wholes.on(rank));
  }
  return sum;
}

/// The longest dimension stands for the longest sum in the backward, and the ranks for the longest across them.
int64_t longest_sum(const TrueGradients& truth) {
  int64_t longest = truth.code.world.size();
  for (const TrueGradients::Saved& saved : truth.saved) {
    for (const Dims& shape : saved.copy->shapes->shapes) {
      for (const int64_t size : shape) longest = std::max(longest, size);
    }
  }
  return longest;
}

}  // namespace

void Checker::differentiated(std::shared_ptr<TrueGradients> gradients) {
  Values values;
  for (const TrueGradients::Saved& saved : gradients->saved) values.push_back(saved.value);
  for (const TrueGradients::Leaf& leaf : gradients->leaves) values.push_back(leaf.sharded);
  observe(std::move(values), true,
          [this, truth = std::move(gradients)](const std::vector<Observed>& seen, Place place, Ranks ranks) {
            check_gradients(*truth, seen, place, ranks);
          });
}

void Checker::check_gradients(TrueGradients& truth, const std::vector<Observed>& values, Place place, Ranks ranks) {
  World& world = code_.world;
  const std::span<const Observed> saved = std::span(values).first(truth.saved.size());
  const std::span<const Observed> sharded = std::span(values).subspan(truth.saved.size());
  TrueRun true_run(truth, saved, engine_.host_machine());
  if (!true_run.is_possible()) return note_unchecked(ranks, world.nobody(), place);
  const std::vector<Shards> wanted = true_run.run(0, 0);

  // One entry for each leaf and each copy of its mesh that differs.
  std::vector<std::pair<size_t, int>> cases;
  for (size_t leaf = 0; leaf < sharded.size(); ++leaf) {
    const Partition* classes = world.overlap(world.overlap(sharded[leaf].classes(), wanted[leaf].map->slots), ranks);
    note_unchecked(world.overlap(ranks, sharded[leaf].value->ranks), classes, place);
    for (const int rank : classes->first_rank) cases.emplace_back(leaf, rank);
  }
  const int64_t terms = longest_sum(truth);
  std::map<uint64_t, Tensors> noise;
  const auto measure_all = [&](uint64_t samples) {
    const auto run = [&](double steps, uint64_t seed) {
      const std::vector<Shards> gradients = true_run.run(steps, seed);
      Tensors results;
      for (const auto& [leaf, rank] : cases) results.push_back(gradients[leaf].on(rank));
      return results;
    };
    return measure_noise(run, terms,
                         std::ranges::any_of(values, [](const Observed& one) { return is_half(one.value->dtype()); }),
                         samples);
  };

  for (size_t leaf = 0, next = 0; leaf < sharded.size(); ++leaf) {
    std::optional<Mismatch> mismatch = judge_replicas(sharded[leaf], [&](int rank) { return wanted[leaf].on(rank); });
    for (; next < cases.size() && cases[next].first == leaf; ++next) {
      if (mismatch) continue;
      const auto measure = [&](uint64_t samples) {
        if (!noise.contains(samples)) noise[samples] = measure_all(samples);
        return noise[samples][next];
      };
      const int rank = cases[next].second;
      mismatch = judge(sharded[leaf], rank, ranks, {wanted[leaf].on(rank), terms, measure, true});
      const Mesh& mesh = sharded[leaf].value->spec().mesh();
      const int copies = world.size() / mesh.size();
      if (!mismatch || copies == truth.loss_copies || ranks != world.everyone()) continue;
      // With the leaf and the loss on different meshes, the program may as well mean the copies of each as one.
      const Tensor tied = sum_of_copies(world, mesh, wanted[leaf]) / Scalar(truth.loss_copies);
      const auto tied_noise = [&](uint64_t samples) { return measure(samples) * copies; };
      if (!judge(sharded[leaf], rank, ranks, {tied, terms, tied_noise, true})) mismatch.reset();
    }
    if (mismatch) log_.fail(place, FailureKind::GradientMismatch, mismatch->message, true, sharded[leaf].value->name);
  }
}

}  // namespace shardsim::internal
