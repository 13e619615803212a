// The checker's comparison of the sharded gradients with the true ones.
#include "core/exec/executor.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/checker.hpp"

namespace shardsim::internal {
namespace {

/// Runs the code for the true gradients on the host, once for their values and again for their errors.
class TrueRun {
 public:
  TrueRun(TrueGradients& truth, std::span<const Observed> saved, const Machine& host)
      : truth_(truth),
        saved_(saved),
        world_(host.world),
        maps_(host.maps),
        scheduler_(truth.code),
        actions_(scheduler_.advance()) {}

  /// False if some ranks that it needs are not in this backward, or lack a whole value.
  bool is_possible() const {
    for (size_t i = 0; i < saved_.size(); ++i) {
      if (!world_.covers(world_.support(saved_[i].classes()), truth_.saved[i].copy->ranks)) return false;
    }
    return scheduler_.is_finished();
  }

  /// The gradient of each leaf, on `device`, from what `lift` makes of the saved values.
  std::vector<Shards> run(const Lift& lift, Device* device) {
    HostBackend backend(device);
    const Machine machine(world_, maps_, backend);
    forget_results();
    for (size_t i = 0; i < saved_.size(); ++i) truth_.saved[i].copy->data = copy_of(saved_[i], lift);
    Executor executor(truth_.code, machine);
    executor.keeps_instructions = true;
    for (const Action& action : actions_) executor.run(action);
    executor.settle();
    if (executor.refusal) throw Refusal(executor.refusal->cause);
    std::vector<Shards> gradients;
    gradients.reserve(truth_.leaves.size());
    for (const TrueGradients::Leaf& leaf : truth_.leaves) gradients.push_back(leaf.truth->data);
    forget_results();
    return gradients;
  }

 private:
  void forget_results() {
    for (const TrueGradients::Saved& saved : truth_.saved) saved.copy->data = {};
    for (const Instruction& instruction : truth_.code.instructions) {
      for (const Local& output : instruction.outputs) output->data = {};
    }
  }

  /// The sharded run reads its own results where this one computes them again, so each counts as rounded once.
  Shards copy_of(const Observed& value, const Lift& lift) const {
    Shards copy = value.shards;
    if (!value.value->is_placed()) {
      for (Tensor& block : copy.blocks) block = lift(block, block);
      return copy;
    }
    copy = {maps_.get(value.classes(), value.classes())};
    for (const int rank : value.classes()->first_rank) {
      const Whole whole = value.on(rank);
      copy.blocks.push_back(lift(whole.value, whole.spread.defined() ? whole.spread : whole.value));
    }
    return copy;
  }

  TrueGradients& truth_;
  std::span<const Observed> saved_;
  World& world_;
  SlotMaps& maps_;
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

/// Whether `got` is nearer to `one` than to `other`, in most of the elements that tell.
bool is_nearer(const Tensor& got, const Tensor& one, const Tensor& other) {
  const auto distance = [&](const Tensor& x) { return abs(cast(got, DType::Float64) - cast(x, DType::Float64)); };
  const Tensor lead = contiguous(distance(other) - distance(one));
  const std::span leads(lead.data<double>(), lead.numel());
  return std::ranges::count_if(leads, [](double x) { return x > 0; }) >
         std::ranges::count_if(leads, [](double x) { return x < 0; });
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
  const std::vector<Shards> wanted =
      true_run.run([](const Tensor& value, const Tensor&) { return value; }, engine_.host_machine().backend.host());

  // One entry for each leaf and each copy of its mesh that differs.
  std::vector<std::pair<size_t, int>> cases;
  for (size_t leaf = 0; leaf < sharded.size(); ++leaf) {
    const Partition* classes = world.overlap(world.overlap(sharded[leaf].classes(), wanted[leaf].map->slots), ranks);
    note_unchecked(world.overlap(ranks, sharded[leaf].value->ranks), classes, place);
    for (const int rank : classes->first_rank) cases.emplace_back(leaf, rank);
  }
  const int64_t terms = longest_sum(truth);
  const Computation again = [&](const Lift& lift, Device* device) {
    const std::vector<Shards> gradients = true_run.run(lift, device);
    Tensors results;
    for (const auto& [leaf, rank] : cases) results.push_back(gradients[leaf].on(rank));
    return results;
  };
  std::optional<Tensors> errors;
  bool has_tried = false;

  for (size_t leaf = 0, next = 0; leaf < sharded.size(); ++leaf) {
    const Subject subject{place, sharded[leaf].value->name};
    std::optional<Mismatch> mismatch =
        judge_replicas(subject, sharded[leaf], [&](int rank) { return wanted[leaf].on(rank); });
    const Mesh& mesh = sharded[leaf].value->spec().mesh();
    const int copies = mesh.copies();
    const bool may_be_tied = copies != truth.loss_copies && ranks == world.everyone();
    for (; next < cases.size() && cases[next].first == leaf; ++next) {
      if (mismatch) continue;
      const int rank = cases[next].second;
      Question reference{Basis::OneStep, {}, wanted[leaf].on(rank), terms, has_claims_, true, {}, !has_claims_};
      int scale = 1;
      reference.errors = [&]() -> std::optional<Tensor> {
        if (!std::exchange(has_tried, true)) errors = errors_of(again, terms);
        if (!errors) return std::nullopt;
        return (*errors)[next].defined() ? (*errors)[next] * scale : Tensor{};
      };
      // With the leaf and the loss on different meshes, the program may as well mean the copies of each as one.
      if (may_be_tied && sharded[leaf].classes()->has(rank)) {
        const Tensor tied = sum_of_copies(world, mesh, wanted[leaf]) / Scalar(truth.loss_copies);
        if (is_nearer(comparer_.on_host(sharded[leaf].on(rank).value), comparer_.on_host(tied),
                      comparer_.on_host(reference.wanted))) {
          reference.wanted = cast(tied, reference.wanted.dtype());
          scale = copies;
        }
      }
      mismatch = judge(subject, sharded[leaf], rank, ranks, reference);
    }
    if (mismatch) log_.fail(place, FailureKind::GradientMismatch, mismatch->message, true, subject.at);
  }
}

}  // namespace shardsim::internal
