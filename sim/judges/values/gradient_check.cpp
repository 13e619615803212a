// The checker's comparison of the sharded gradients with the true ones.
#include <fmt/format.h>

#include "core/layout/pieces.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/judges/values/checker.hpp"
#include "sim/judges/values/gradient_reference.hpp"

namespace shardsim::internal {
namespace {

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

/// With the leaf and the loss on different meshes, the program may mean the copies of each as one.
bool may_tie_copies(World& world, const TrueGradients& truth, const Mesh& leaf_mesh, Ranks takers) {
  const bool has_one_copy = leaf_mesh.copies() == 1;
  if (!world.covers(takers, world.ranks_of(leaf_mesh)) && !(truth.are_expected && has_one_copy)) return false;
  return leaf_mesh.copies() != truth.loss_copies ||
         (truth.are_expected && !has_one_copy &&
          world.groups(leaf_mesh, leaf_mesh.all_dims())->partition != truth.ranks_by_loss);
}

Values saved_values(const TrueGradients& truth) {
  Values values;
  values.reserve(truth.saved.size());
  for (const TrueGradients::Saved& saved : truth.saved) values.push_back(saved.value);
  return values;
}

}  // namespace

void Checker::differentiated(std::shared_ptr<TrueGradients> gradients) {
  Values values = saved_values(*gradients);
  for (const TrueGradients::Leaf& leaf : gradients->leaves) values.push_back(leaf.sharded);
  auto look = [this, truth = std::move(gradients)](const std::vector<Observed>& seen, Place place, Ranks ranks) {
    GradientReference reference(truth);
    reference.work_out(std::span(seen).first(truth->saved.size()), engine_.host_machine());
    if (!reference.is_known()) return note_unchecked(ranks, code_.world.nobody(), place);
    for (size_t leaf = 0; leaf < truth->leaves.size(); ++leaf) {
      const Observed& gradient = seen[truth->saved.size() + leaf];
      const Subject subject{place, gradient.value->name};
      if (const std::optional<Mismatch> mismatch = judge_gradient(subject, gradient, reference, leaf, ranks, {}))
        log_.fail(place, FailureKind::GradientMismatch, mismatch->message, true, subject.at);
    }
  };
  observe(std::move(values), true, std::move(look));
}

void Checker::dropped_gradient(const std::string& name, int receiver, int sender) {
  log_.warn_of_weak_check(
      log_.next_place(),
      fmt::format("a backward on rank {} drops the gradient of {}, as its sender, rank {}, takes no part in it\n"
                  "make what is received a leaf and send its gradient back, or detach it if it is meant as a constant",
                  receiver, name, sender));
}

std::shared_ptr<GradientReference> Checker::refer_to(std::shared_ptr<TrueGradients> gradients) {
  auto reference = std::make_shared<GradientReference>(std::move(gradients));
  const OnRanks all(code_, code_.world.everyone());
  observe(saved_values(reference->truth()), true, [this, reference](const std::vector<Observed>& seen, Place, Ranks) {
    reference->work_out(seen, engine_.host_machine());
  });
  return reference;
}

void Checker::expect_gradient(const Value& value, const std::shared_ptr<GradientReference>& reference, size_t leaf,
                              const Expectation::Gradient& names, StatedTolerance tolerance) {
  has_claims_ = true;
  const std::string heading = fmt::format("this is not the gradient of {} by {}: ", names.of.name, names.by.name);
  const TrueGradients::Leaf& by = reference->truth().leaves[leaf];
  const Spec& spec = by.sharded->spec();
  for (const int rank : value->is_placed() ? std::vector{0} : code_.ranks->ranks()) {
    const Dims& shape = value->shape_seen_on(rank);
    if (shape == spec.shape() || (!value->is_placed() && spec.mesh().has(rank) && shape == spec.local_shape(rank)))
      continue;
    const std::string where = value->is_placed() ? "" : fmt::format(" on rank {}", rank);
    return log_.fail(
        log_.next_place(), FailureKind::GradientMismatch,
        fmt::format("{}its shape{} is {}, and that of {} is {}{}", heading, where, to_string(shape), names.by.name,
                    to_string(spec.shape()),
                    value->is_placed() ? "" : "\nif the ranks hold parts of it, say which with from_local"),
        true, value->name);
  }
  const std::string hint = by.is_reached ? ""
                                         : fmt::format("\nno gradient reaches {} from {}; none passes a detach",
                                                       names.by.name, names.of.name);
  auto look = [=, this, takers = code_.ranks, name = value->name](const std::vector<Observed>& seen, Place place,
                                                                  Ranks) {
    if (!reference->is_known()) return note_unchecked(takers, code_.world.nobody(), place);
    if (const auto mismatch = judge_gradient({place, name}, seen[0], *reference, leaf, takers, tolerance))
      log_.fail(place, FailureKind::GradientMismatch, heading + mismatch->message + hint, true, name);
  };
  // It must come after the reference has been worked out, which waits for every rank.
  const OnRanks all(code_, code_.world.everyone());
  observe({value}, true, std::move(look));
}

Question Checker::true_gradient(const Subject& subject, GradientReference& reference, size_t leaf, int rank,
                                const Tensor& got, Ranks ranks) {
  World& world = code_.world;
  const TrueGradients& truth = reference.truth();
  const Spec& spec = truth.leaves[leaf].sharded->spec();
  const Mesh& mesh = spec.mesh();
  std::optional<Region> shard;
  if (got.defined() && !(got.shape() == spec.shape())) shard = spec.layout().region(mesh.coordinates(rank));
  const auto part_of = [shard](const Tensor& whole) { return shard ? shard_of(whole, *shard) : whole; };
  Question question{
      Basis::OneStep, {}, part_of(reference.gradient(leaf).on(rank)), reference.terms(), has_claims_, true, {},
      !has_claims_};
  int scale = 1;
  if (got.defined() && may_tie_copies(world, truth, mesh, ranks)) {
    const Tensor tied = part_of(sum_of_copies(world, mesh, reference.gradient(leaf)) / Scalar(truth.loss_copies));
    const auto on_host = [&](const Tensor& x) { return comparer_.on_host(x); };
    if ((truth.are_expected && mesh.copies() == 1) ||
        is_nearer(on_host(got), on_host(tied), on_host(question.wanted))) {
      question.wanted = cast(tied, question.wanted.dtype());
      scale = mesh.copies();
    } else if (truth.are_expected && is_nearer(on_host(got), on_host(question.wanted), on_host(tied)) &&
               first_difference(on_host(question.wanted), on_host(tied), usual_tolerance(got.dtype()))) {
      comparer_.weaken(
          subject,
          "this is the gradient of each copy of the mesh as a tensor of its own\n"
          "if the copies are replicas, a reduction over them is missing; if not, shard one tensor over them");
    }
  }
  question.errors = [this, &reference, leaf, rank, scale, part_of]() -> std::optional<Tensor> {
    std::optional<Tensor> errors = reference.errors(leaf, rank, std::bind_front(&Checker::errors_of, this));
    return errors && errors->defined() ? part_of(*errors) * scale : errors;
  };
  return question;
}

bool Checker::is_within(const Subject& subject, const Tensor& got, const Tensor& wanted, StatedTolerance tolerance) {
  if ((!tolerance.relative && !tolerance.absolute) || !got.defined()) return false;
  const Tolerance stated = usual_tolerance(coarser(got.dtype(), wanted.dtype()), tolerance);
  if (comparer_.hearing().tracker == nullptr) return !comparer_.compare_within(subject, got, wanted, stated);
  return !first_difference(comparer_.on_host(got), comparer_.on_host(wanted), stated);
}

std::optional<Checker::Mismatch> Checker::judge_gradient(const Subject& subject, const Observed& gradient,
                                                         GradientReference& reference, size_t leaf, Ranks ranks,
                                                         StatedTolerance tolerance) {
  World& world = code_.world;
  const Shards& wanted = reference.gradient(leaf);
  const Spec& spec = reference.truth().leaves[leaf].sharded->spec();
  const bool is_placed = gradient.value->is_placed();
  const Partition* classes = world.overlap(world.overlap(gradient.classes(), wanted.map->slots), ranks);
  note_unchecked(world.overlap(ranks, gradient.value->ranks), classes, subject.place);
  std::optional<Mismatch> mismatch;
  if (is_placed) {
    mismatch = judge_replicas(subject, gradient, [&](int rank) { return wanted.on(rank); });
  } else {
    classes = world.overlap(classes, world.by_coordinates(spec.mesh(), splitting_dims(spec.layout())));
  }
  for (const int rank : classes->first_rank) {
    if (mismatch) break;
    const Tensor got = gradient.on(rank).value;
    const Question question = true_gradient(subject, reference, leaf, rank, got, ranks);
    if (!is_placed) {
      mismatch = judge_own_gradient(subject, gradient, rank, question, tolerance);
    } else if (!is_within(subject, got, question.wanted, tolerance)) {
      mismatch = judge(subject, gradient, rank, ranks, question);
    }
  }
  return mismatch;
}

std::optional<Checker::Mismatch> Checker::judge_own_gradient(const Subject& subject, const Observed& gradient, int rank,
                                                             Question question, StatedTolerance tolerance) {
  question.got = gradient.on(rank);
  if (is_within(subject, question.got.value, question.wanted, tolerance)) return std::nullopt;
  const std::optional<Difference> difference = comparer_.compare(subject, question);
  if (!difference) return std::nullopt;
  const DType dtype = gradient.value->dtype();
  return Mismatch{FailureKind::GradientMismatch,
                  fmt::format("element {} is {} on rank {}; one device gives {}\n{}{}", to_string(difference->element),
                              spelt(difference->got, dtype), rank, spelt(difference->wanted, dtype),
                              describe_extent(*difference), comparer_.remark())};
}

}  // namespace shardsim::internal
