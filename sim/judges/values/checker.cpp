#include "sim/judges/values/checker.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/layout/pieces.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/judges/values/diagnosis.hpp"

namespace shardsim::internal {
namespace {

std::string heading(const Op& op, std::span<const Observed> inputs, const Value& output) {
  Rule rule;
  for (const Observed& input : inputs) rule.inputs.push_back(input.value->spec().placements());
  rule.outputs.push_back(output->spec().placements());
  return fmt::format("{}, run as {}: ", op.name, to_string(rule));
}

/// The ranks on which a move can be checked. Those of a class see the same on both sides.
const Partition* classes_of_move(World& world, const Observed& before, const Observed& after, Ranks ranks) {
  const Spec& target = after.value->spec();
  if (!(before.value->spec().mesh() == target.mesh()))
    return before.classes()->count() > 0 ? after.classes() : world.nobody();
  const Groups& copies = copies_of(world, target);
  const bool is_whole = world.whole_groups(ranks, copies) == ranks;
  const Partition* classes = world.overlap(before.classes(), is_whole ? ranks : world.overlap(ranks, copies.partition));
  return is_whole || !target.layout().pending().empty() ? world.overlap(classes, after.classes()) : classes;
}

/// It refers to its arguments.
Question about_shard(const Question& about_whole, const Tensor& got, const Region& region) {
  Question question = about_whole;
  question.got = {got};
  question.wanted = shard_of(about_whole.wanted, region);
  question.errors = [&] {
    std::optional<Tensor> errors = about_whole.errors();
    return errors && errors->defined() ? shard_of(*errors, region) : errors;
  };
  return question;
}

}  // namespace

void Checker::observe(Values values, bool needs_reference, Look look) {
  const Place place = log_.next_place();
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
  auto run = [this, values = std::move(values), look = std::move(look), ranks, place](std::span<Shards> shards) {
    if (log_.is_moot(place)) return;
    std::vector<Observed> seen;
    seen.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i) seen.emplace_back(code_.world, values[i], std::move(shards[i]));
    ++log_.checks;
    look(seen, place, ranks);
    comparer_.conclude(place, log_);
  };
  const OnRanks all(code_, needed);
  code_.emit(Observe{std::move(run)}, std::move(inputs), {});
}

void Checker::note_unchecked(Ranks ranks, const Partition* checked, Place place) {
  if (code_.world.covers(code_.world.support(checked), ranks)) return;
  ++log_.checks_not_run;
  log_.warn({WarningKind::NotChecked,
             fmt::format("{} was not checked: only part of its mesh takes that step, or has its operands",
                         log_.steps[place.step].at),
             log_.steps[place.step].at, log_.steps[place.step].source});
}

bool Checker::has_room_to_explain(const Tensor& wanted) const {
  constexpr double bytes_an_element = 64;
  const Tracker* tracker = comparer_.hearing().tracker;
  const double spare = tracker != nullptr ? tracker->spare_bytes() : engine_.spare_bytes();
  const bool has_room = bytes_an_element * static_cast<double>(wanted.numel()) <= spare;
  log_.lacked_memory = log_.lacked_memory || !has_room;
  return has_room;
}

std::string Checker::diagnosis(const Observed& result, int rank, const Tensor& wanted) const {
  if (!result.value->is_placed() || !result.classes()->has(rank) || !(wanted.shape() == result.value->spec().shape()) ||
      !has_room_to_explain(wanted)) {
    return "";
  }
  const Spec& declared = result.value->spec();
  Shards shards = result.shards;
  for (Tensor& block : shards.blocks) block = comparer_.on_host(block);
  const Spec spec(declared.mesh(), declared.shape(), shards.blocks[0].dtype(), declared.placements());
  return diagnose(spec, shards, rank, comparer_.on_host(wanted), root_.value_or(spec.mesh()));
}

std::string Checker::spelt(const Scalar& number, DType dtype) const {
  return to_string(number, comparer_.hearing().is_in_float64 ? DType::Float64 : dtype);
}

std::optional<Checker::Mismatch> Checker::judge_replicas(const Subject& subject, const Observed& result,
                                                         const std::function<Tensor(int rank)>& wanted) {
  const Spec& spec = result.value->spec();
  for (const auto& [rank, other] : replicas_to_compare(code_.world, spec, result.shards)) {
    const std::optional<Difference> difference = comparer_.compare(
        subject, {Basis::Replicas, {result.shards.on(other)}, result.shards.on(rank), spec.mesh().size()});
    if (!difference) continue;
    const Tensor truth = wanted(rank);
    std::string cause = truth.defined() ? diagnosis(result, rank, truth)
                                        : "\nif the ranks hold parts of a sum, all_reduce them or declare P(sum)";
    if (has_draws_by_rank_) cause += "\nif they drew other random numbers, give that step a \"same_on\"";
    return Mismatch{FailureKind::ReplicaMismatch,
                    fmt::format("replicas differ under {}: element {} is {} on rank {} and {} on rank {}\n{}{}{}",
                                to_string(spec.placements()), to_string(whole_element(spec, difference->element, rank)),
                                spelt(difference->wanted, spec.dtype()), rank, spelt(difference->got, spec.dtype()),
                                other, describe_extent(*difference), comparer_.remark(), cause)};
  }
  return std::nullopt;
}

std::optional<Checker::Mismatch> Checker::judge(const Subject& subject, const Observed& result, int rank, Ranks ranks,
                                                Question reference) {
  const Spec& spec = result.value->spec();
  const Mesh& mesh = spec.mesh();
  std::optional<Difference> difference;
  if (result.classes()->has(rank)) {
    reference.got = result.on(rank, reference.wanted);
    difference = comparer_.compare(subject, reference);
    if (difference) rank = holder_of(spec, difference->element, rank);
  } else {
    for (const int member : mesh.group(rank, mesh.all_dims())) {
      if (difference || !ranks->has(member)) continue;
      const Region region = spec.layout().region(mesh.coordinates(member));
      difference = comparer_.compare(subject, about_shard(reference, result.shards.on(member), region));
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
      fmt::format("element {} is {} {}; one device gives {}\n{}{}{}", to_string(difference->element),
                  spelt(difference->got, spec.dtype()), where, spelt(difference->wanted, spec.dtype()),
                  describe_extent(*difference), comparer_.remark(), diagnosis(result, rank, reference.wanted))};
}

std::optional<Tensors> Checker::errors_of(const Computation& computation, int64_t terms) {
  // The rest is for the errors that are kept, and for freed memory that the host holds on to.
  std::optional<Tensors> errors =
      rounding_errors(computation, terms, engine_.host_machine().backend.host(), engine_.spare_bytes() / 2);
  log_.lacked_memory = log_.lacked_memory || !errors;
  return errors;
}

void Checker::loaded(const Value& value, const Fill& fill) {
  if (settings_.shapes_only) forced_rules_.known_values().loaded(value, fill);
  if (std::holds_alternative<fill::Shards>(fill)) declared(value);
}

void Checker::computed(const Recorded& call, bool rule_was_forced) {
  if (settings_.shapes_only && rule_was_forced) forced_rules_.judge(call);
  if (settings_.shapes_only) forced_rules_.known_values().computed(call, rule_was_forced);
  has_claims_ = has_claims_ || rule_was_forced;
  Values values;
  values.reserve(call.inputs.size() + call.outputs.size());
  values.insert(values.end(), call.inputs.begin(), call.inputs.end());
  values.insert(values.end(), call.outputs.begin(), call.outputs.end());
  observe(std::move(values), true,
          std::bind_front(&Checker::check_call, this,
                          CheckedCall{call.op, call.args, call.inputs.size(), rule_was_forced}));
}

void Checker::check_call(const CheckedCall& call, const std::vector<Observed>& values, Place place, Ranks ranks) {
  World& world = code_.world;
  const std::span<const Observed> inputs = std::span(values).first(call.input_count);
  const std::span<const Observed> outputs = std::span(values).subspan(call.input_count);
  const Groups& copies = copies_of(world, inputs[0].value->spec());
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
    for (const Observed& input : inputs) operands.push_back(input.value_on(rank));
    return operands;
  };
  const Subject subject{place};
  const auto fail = [&](const Observed& output, const Mismatch& mismatch, std::string_view cause = {}) {
    log_.fail(place, mismatch.kind,
              fmt::format("{}{}{}", heading(*call.op, inputs, output.value), mismatch.message, cause), true);
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto wanted = [&](int rank) {
      return classes->has(rank) ? call.op->forward(operands_on(rank), call.args)[i] : Tensor{};
    };
    if (const std::optional<Mismatch> mismatch = judge_replicas(subject, outputs[i], wanted))
      return fail(outputs[i], *mismatch);
  }
  for (const int rank : classes->first_rank) {
    const Tensors operands = operands_on(rank);
    const Tensors wanted = call.op->forward(operands, call.args);
    const int64_t length = call.op->reduction_length ? call.op->reduction_length({operands, wanted, call.args}) : 1;
    const int64_t terms = std::max(length, pieces);
    // Both runs have the very same operands, but for the rounding of a Partial's pieces.
    const auto again = [&](const Lift& lift, Device* /*device*/) {
      Tensors lifted;
      for (const Observed& input : inputs) {
        const auto [value, spread] = input.on(rank);
        // Ranks round their parts of a sum to a half type, where one device keeps float32 to the end.
        const bool rounds_parts = is_half(value.dtype()) && call.op->reduction_length;
        lifted.push_back(lift(value, spread.defined() || !rounds_parts ? spread : value));
      }
      return call.op->forward(lifted, call.args);
    };
    std::optional<Tensors> errors;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto errors_of_output = [&]() -> std::optional<Tensor> {
        if (!errors) errors = errors_of(std::cref(again), terms);
        return errors ? std::optional((*errors)[i]) : std::nullopt;
      };
      const bool is_claim = call.rule_was_forced;
      Question reference{Basis::OneStep, {}, wanted[i], terms, is_claim, !is_claim, std::cref(errors_of_output)};
      const std::optional<Mismatch> mismatch = judge(subject, outputs[i], rank, ranks, std::move(reference));
      if (!mismatch) continue;
      return fail(outputs[i], *mismatch,
                  outputs[i].classes()->has(rank)
                      ? repeated_operand(call, values, operands, i, outputs[i].value_on(rank))
                      : "");
    }
  }
}

std::string Checker::repeated_operand(const CheckedCall& call, const std::vector<Observed>& values,
                                      const Tensors& operands, size_t output, const Tensor& got) const {
  const Spec& result = values[call.input_count + output].value->spec();
  for (size_t i = 0; i < operands.size() && has_room_to_explain(got); ++i) {
    int64_t times = 1;
    for (int dim = 0; dim < result.mesh().ndim(); ++dim) {
      if (result.placements()[dim].is_partial(Reduction::Sum) &&
          values[i].value->spec().placements()[dim].is_replicate())
        times *= result.mesh().shape()[dim];
    }
    if (times == 1 || !is_floating(operands[i].dtype())) continue;
    Tensors scaled = operands;
    scaled[i] = operands[i] * times;
    if (!is_roughly(comparer_.on_host(got), comparer_.on_host(call.op->forward(scaled, call.args)[output]))) continue;
    return fmt::format("\na replicated term was summed {} times: every piece holds all of {}", times,
                       values[i].value->name);
  }
  return "";
}

void Checker::moved(const Value& from, const Value& to, double /*bytes*/) {
  if (settings_.shapes_only) forced_rules_.known_values().moved(from, to);
  observe({from, to}, true, [this](const std::vector<Observed>& values, Place place, Ranks ranks) {
    World& world = code_.world;
    const Observed& before = values[0];
    const Observed& after = values[1];
    const Spec& source = before.value->spec();
    const Spec& target = after.value->spec();
    const bool changes_mesh = !(source.mesh() == target.mesh());
    const Partition* classes = classes_of_move(world, before, after, ranks);
    note_unchecked(world.overlap(ranks, after.value->ranks), classes, place);

    // Between meshes, the source's copies count as replicas.
    const auto before_on = [&](int rank) { return before.on(changes_mesh ? before.classes()->low() : rank); };
    std::optional<Mismatch> mismatch =
        judge_replicas({place}, after, [&](int rank) { return classes->has(rank) ? before_on(rank).value : Tensor{}; });
    const int64_t terms = source.mesh().group_size(source.layout().pending());
    for (const int rank : classes->first_rank) {
      if (mismatch) break;
      const Whole wanted = before_on(rank);
      const auto errors = [&] {
        return wanted.spread.defined() ? wanted.spread * rounding_tolerance(source.dtype(), terms, {}).relative
                                       : Tensor{};
      };
      mismatch =
          judge({place}, after, rank, ranks, {Basis::OneStep, {}, wanted.value, terms, false, terms > 1, errors});
    }
    if (!mismatch) return;
    const bool to_norm =
        std::ranges::any_of(target.placements(), [](const Placement& one) { return one.is_partial(Reduction::Norm); });
    log_.fail(place, mismatch->kind,
              fmt::format("moving {} from {} to {}: {}{}", before.value->name, to_string(source.placements()),
                          to_string(target.placements()), mismatch->message,
                          to_norm ? "\na pending norm cannot hold a negative value" : ""),
              true);
  });
}

void Checker::declared(const Value& value) {
  has_claims_ = true;
  const Spec& spec = value->spec();
  if (std::ranges::none_of(spec.placements(), &Placement::is_replicate)) return;
  Values values{value};
  if (expected_result_) values.push_back(expected_result_);
  observe(std::move(values), false, [this](const std::vector<Observed>& seen, Place place, Ranks) {
    const auto wanted = [&](int rank) {
      return seen.size() > 1 && seen[1].classes()->has(rank) ? seen[1].on(rank).value : Tensor{};
    };
    if (const auto mismatch = judge_replicas({place}, seen[0], wanted))
      log_.fail(place, mismatch->kind, mismatch->message, true);
  });
}

}  // namespace shardsim::internal
