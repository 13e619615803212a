#include "sim/judges/values/checker.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/base/text.hpp"
#include "core/layout/pieces.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/diagnosis.hpp"
#include "sim/judges/values/rounding.hpp"

namespace shardsim::internal {
namespace {

const Groups& copies_of(World& world, const Spec& spec) { return *world.groups(spec.mesh(), spec.mesh().all_dims()); }

std::string heading(const Recorded& call, const Value& output) {
  Rule rule;
  for (const Value& input : call.inputs) rule.inputs.push_back(input->spec().placements());
  rule.outputs.push_back(output->spec().placements());
  return fmt::format("{}, run as {}: ", call.op->name, to_string(rule));
}

/// Nudges what rounding could have made differ between the two runs. A half operand that is not a Partial is the
/// same in both, to the bit, and the arithmetic on it is in float32.
Tensors noise_of(const Recorded& call, const std::vector<Whole>& operands, int64_t terms, uint64_t samples) {
  const bool rounds_halves = std::ranges::any_of(operands, [&](const Whole& operand) {
    return is_half(operand.value.dtype()) && (operand.spread.defined() || call.op->composition);
  });
  const auto run = [&](double steps, uint64_t seed) {
    Tensors inputs;
    for (const auto& [value, spread] : operands) {
      inputs.push_back(nudged(rounds_halves ? value : widened(value), spread, steps, mix(seed, inputs.size())));
    }
    return call.op->forward(inputs, call.args);
  };
  Tensors noise = measure_noise(run, terms, rounds_halves, samples);
  if (!call.op->pointwise || std::ranges::any_of(operands, [](const Whole& one) { return one.spread.defined(); })) {
    return noise;
  }
  // Both runs have the very same operands, so a jump that a nudge crosses, as that of 1 % 1, is no rounding error.
  double most = 0;
  for (const Whole& operand : operands) most = std::max(most, typical_size(operand.value));
  noise[0] = combine(
      Fold::Min, noise[0],
      full({}, most * std::sqrt(epsilon(compute_type(call.outputs[0]->dtype()))), DType::Float64, serial_host()));
  return noise;
}

}  // namespace

Observed::Observed(World& world, const Value& value, const Shards& shards) : value(value), shards(shards) {
  classes_ = shards.map != nullptr ? shards.map->slots : world.nobody();
  if (!value->is_placed()) return;
  classes_ = world.alike_groups(classes_, copies_of(world, value->spec()));
  wholes_ = value->wholes;
  if (!wholes_ || wholes_->from != shards.map) {
    value->wholes = wholes_ = std::make_shared<Wholes>(Wholes{shards.map, std::vector<Whole>(classes_->count())});
  }
}

Whole Observed::on(int rank) const {
  if (!wholes_) return {shards.on(rank)};
  Whole& whole = wholes_->by_class[classes_->class_of[rank]];
  if (!whole.value.defined()) whole = assemble(value->spec(), shards, rank);
  return whole;
}

void Checker::observe(Values values, bool needs_reference, Look look) {
  if (settings_.shapes_only || (needs_reference && !settings_.reference)) {
    ++log_.checks_not_run;
    return;
  }
  World& world = code_.world;
  const Ranks ranks = code_.ranks;
  // A whole value needs the shards of ranks that do not take this step, too.
  Ranks needed = ranks;
  for (const Value& value : values) {
    if (!value->is_placed() || needed == world.everyone()) continue;
    needed = world.unite(needed, world.touched_groups(ranks, copies_of(world, value->spec())));
  }
  Locals inputs = locals_of(values);
  auto run = [this, values = std::move(values), look = std::move(look), ranks,
              place = log_.next_place()](std::span<const Shards> shards) {
    if (log_.is_moot(place)) return;
    std::vector<Observed> seen;
    seen.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i) seen.emplace_back(code_.world, values[i], shards[i]);
    ++log_.checks;
    look(seen, place, ranks);
  };
  const OnRanks all(code_, needed);
  code_.emit(Observe{std::move(run)}, std::move(inputs), {});
}

void Checker::note_unchecked(Ranks ranks, const Partition* checked, Place place) {
  if (code_.world.covers(code_.world.support(checked), ranks)) return;
  ++log_.checks_not_run;
  log_.warn({WarningKind::NotChecked,
             fmt::format("{} was not checked: only part of its mesh takes that step, or has its operands",
                         log_.steps[place.step].at)});
}

std::string Checker::diagnosis(const Observed& result, int rank, const Tensor& wanted) const {
  if (!result.value->is_placed() || !result.classes()->has(rank) || !(wanted.shape() == result.value->spec().shape())) {
    return "";
  }
  return diagnose(result.value->spec(), result.shards, rank, wanted, root_.value_or(result.value->spec().mesh()));
}

std::optional<Checker::Mismatch> Checker::judge_replicas(const Observed& result,
                                                         const std::function<Tensor(int rank)>& wanted) const {
  const Spec& spec = result.value->spec();
  const std::optional<ReplicaFault> fault = compare_replicas(code_.world, spec, result.shards);
  if (!fault) return std::nullopt;
  const auto& [rank, other, difference] = *fault;
  const Tensor truth = wanted(rank);
  std::string cause = truth.defined() ? diagnosis(result, rank, truth) : "";
  if (!truth.defined()) cause = "\nif the ranks hold parts of a sum, all_reduce them or declare P(sum)";
  return Mismatch{FailureKind::ReplicaMismatch,
                  fmt::format("replicas differ under {}: element {} is {} on rank {} and {} on rank {}\n{}{}",
                              to_string(spec.placements()), to_string(whole_element(spec, difference.element, rank)),
                              to_string(difference.wanted, spec.dtype()), rank, to_string(difference.got, spec.dtype()),
                              other, describe_extent(difference), cause)};
}

std::optional<Checker::Mismatch> Checker::judge(const Observed& result, int rank, Ranks ranks,
                                                const Reference& reference) const {
  const Spec& spec = result.value->spec();
  const Mesh& mesh = spec.mesh();
  const auto differs = [&](const Whole& got, const std::function<Tensor(const Tensor&)>& part_of) {
    Tolerance tolerance = rounding_tolerance(spec.dtype(), reference.terms, got.spread);
    tolerance.merges_non_finite = reference.merges_non_finite;
    std::optional<Difference> difference = first_difference(got.value, part_of(reference.value), tolerance);
    for (const uint64_t samples : noise_samples) {
      if (!difference || !reference.noise || !is_floating(spec.dtype())) break;
      tolerance.noise = part_of(reference.noise(samples));
      difference = first_difference(got.value, part_of(reference.value), tolerance);
    }
    return difference;
  };

  std::optional<Difference> difference;
  if (result.classes()->has(rank)) {
    difference = differs(result.on(rank), [](const Tensor& whole) { return whole; });
    if (difference) rank = holder_of(spec, difference->element, rank);
  } else {
    for (const int member : mesh.group(rank, mesh.all_dims())) {
      if (difference || !ranks->has(member)) continue;
      const Region region = spec.layout().region(mesh.coordinates(member));
      difference = differs({result.shards.on(member)}, [&](const Tensor& whole) { return shard_of(whole, region); });
      if (difference) difference->element = whole_element(spec, difference->element, member);
      rank = member;
    }
  }
  if (!difference) return std::nullopt;
  const std::vector<int> pieces = mesh.group(rank, spec.layout().pending());
  const std::string where =
      fmt::format("{} {}", pieces.size() > 1 ? "when reduced over" : "on", describe_ranks(pieces));
  return Mismatch{
      FailureKind::ValueMismatch,
      fmt::format("element {} is {} {}; one device gives {}\n{}{}", to_string(difference->element),
                  to_string(difference->got, spec.dtype()), where, to_string(difference->wanted, spec.dtype()),
                  describe_extent(*difference), diagnosis(result, rank, reference.value))};
}

void Checker::computed(const Recorded& call, bool rule_was_forced) {
  Values values;
  values.reserve(call.inputs.size() + call.outputs.size());
  values.insert(values.end(), call.inputs.begin(), call.inputs.end());
  values.insert(values.end(), call.outputs.begin(), call.outputs.end());
  observe(std::move(values), true,
          [this, call, rule_was_forced](const std::vector<Observed>& seen, Place place, Ranks ranks) {
            check_call(call, rule_was_forced, seen, place, ranks);
          });
}

void Checker::check_call(const Recorded& call, bool rule_was_forced, const std::vector<Observed>& values, Place place,
                         Ranks ranks) {
  World& world = code_.world;
  const std::span<const Observed> inputs = std::span(values).first(call.inputs.size());
  const std::span<const Observed> outputs = std::span(values).subspan(call.inputs.size());
  const Groups& copies = copies_of(world, call.inputs[0]->spec());
  const bool is_whole = world.whole_groups(ranks, copies) == ranks;
  const Partition* classes = is_whole ? ranks : world.overlap(ranks, copies.partition);
  int64_t pieces = 1;
  for (const Observed& input : inputs) classes = world.overlap(classes, input.classes());
  for (const Observed& output : outputs) {
    const MeshDims pending = output.value->spec().layout().pending();
    if (is_whole || !pending.empty()) classes = world.overlap(classes, output.classes());
    pieces = std::max<int64_t>(pieces, copies.axes->mesh.group_size(pending));
  }
  note_unchecked(ranks, classes, place);

  const auto operands_on = [&](int rank) {
    Tensors operands;
    operands.reserve(inputs.size());
    for (const Observed& input : inputs) operands.push_back(input.on(rank).value);
    return operands;
  };
  const auto fail = [&](const Observed& output, const Mismatch& mismatch) {
    log_.fail(place, mismatch.kind, heading(call, output.value) + mismatch.message, true);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto wanted = [&](int rank) {
      return classes->has(rank) ? call.op->forward(operands_on(rank), call.args)[i] : Tensor{};
    };
    if (const std::optional<Mismatch> mismatch = judge_replicas(outputs[i], wanted)) return fail(outputs[i], *mismatch);
  }
  for (const int rank : classes->first_rank) {
    const Tensors operands = operands_on(rank);
    const Tensors wanted = call.op->forward(operands, call.args);
    const int64_t length = call.op->reduction_length ? call.op->reduction_length({operands, wanted, call.args}) : 1;
    const int64_t terms = std::max(length, pieces);
    std::map<uint64_t, Tensors> noise;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto measure = [&](uint64_t samples) {
        std::vector<Whole> wholes;
        for (const Observed& input : inputs) wholes.push_back(input.on(rank));
        if (!noise.contains(samples)) noise[samples] = noise_of(call, wholes, terms, samples);
        return noise[samples][i];
      };
      if (const auto mismatch = judge(outputs[i], rank, ranks, {wanted[i], terms, measure, !rule_was_forced})) {
        return fail(outputs[i], *mismatch);
      }
    }
  }
}

void Checker::moved(const Value& from, const Value& to, double /*bytes*/) {
  observe({from, to}, true, [this](const std::vector<Observed>& values, Place place, Ranks ranks) {
    World& world = code_.world;
    const Observed& before = values[0];
    const Observed& after = values[1];
    const Spec& source = before.value->spec();
    const Spec& target = after.value->spec();
    const Groups& copies = copies_of(world, source);
    const bool is_whole = world.whole_groups(ranks, copies) == ranks;
    const Partition* classes =
        world.overlap(before.classes(), is_whole ? ranks : world.overlap(ranks, copies.partition));
    if (is_whole || !target.layout().pending().empty()) classes = world.overlap(classes, after.classes());
    note_unchecked(ranks, classes, place);

    std::optional<Mismatch> mismatch =
        judge_replicas(after, [&](int rank) { return classes->has(rank) ? before.on(rank).value : Tensor{}; });
    const int64_t terms = source.mesh().group_size(source.layout().pending());
    const bool to_norm =
        std::ranges::any_of(target.placements(), [](const Placement& one) { return one.is_partial(Reduction::Norm); });
    for (const int rank : classes->first_rank) {
      if (mismatch) break;
      const Whole wanted = before.on(rank);
      const auto noise = [&](uint64_t) {
        return wanted.spread * rounding_tolerance(source.dtype(), terms, {}).relative;
      };
      Reference reference{to_norm ? abs(wanted.value) : wanted.value, terms, nullptr, terms > 1};
      if (wanted.spread.defined()) reference.noise = noise;
      mismatch = judge(after, rank, ranks, reference);
    }
    if (!mismatch) return;
    log_.fail(place, mismatch->kind,
              fmt::format("moving {} from {} to {}: {}", before.value->name, to_string(source.placements()),
                          to_string(target.placements()), mismatch->message),
              true);
  });
}

void Checker::declared(const Value& value) {
  const Spec& spec = value->spec();
  if (std::ranges::none_of(spec.placements(), &Placement::is_replicate)) return;
  Values values{value};
  if (expected_result_) values.push_back(expected_result_);
  observe(std::move(values), false, [this](const std::vector<Observed>& seen, Place place, Ranks) {
    const auto wanted = [&](int rank) {
      return seen.size() > 1 && seen[1].classes()->has(rank) ? seen[1].on(rank).value : Tensor{};
    };
    if (const auto mismatch = judge_replicas(seen[0], wanted))
      log_.fail(place, mismatch->kind, mismatch->message, true);
  });
}

}  // namespace shardsim::internal
