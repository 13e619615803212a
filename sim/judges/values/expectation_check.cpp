#include "sim/judges/values/expectation_check.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "core/base/text.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/call_counts.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/runtime/written_forms.hpp"

namespace shardsim::internal {
namespace {

/// For a literal that has as many values as `shape`.
Tensor tensor_of(const Literal& literal, const Dims& shape, DType dtype) {
  // Nothing shows how deep the lists inside an empty one would go.
  const auto* end = std::ranges::find(shape, 0);
  if (!literal.nesting.empty() &&
      !std::ranges::equal(literal.nesting, std::span(shape.begin(), end == shape.end() ? end : end + 1))) {
    literal.origin.fail(fmt::format("expected one flat list, or lists that are nested as shape {}", to_string(shape)));
  }
  // An expected value is not rounded to an integer type, or 2.5 would pass for 2.
  if (!is_floating(dtype))
    dtype = std::ranges::count(literal.values, DType::Float64, &Scalar::dtype) > 0 ? DType::Float64 : DType::Int64;
  Tensor rounded = Tensor::of(shape, dtype, literal.values);
  if (!is_floating(dtype) || dtype == DType::Float64) return rounded;
  // Nor is a finite one rounded to an infinity or saturated, or any large number would pass for an overflow.
  Tensor wide = cast(rounded, DType::Float64);
  const double beyond = facts_of(dtype).format.largest * (1 + epsilon(dtype) / 2);
  for (int64_t i = 0; i < wide.numel(); ++i) {
    if (std::isinf(wide.data<double>()[i]) || std::abs(literal.values[i].real()) > beyond)
      wide.data<double>()[i] = literal.values[i].real();
  }
  return wide;
}

/// Turns that say left to right may be written or left out.
bool spells(const Placements& written, const Spec& spec) {
  const auto fits = [&](const Placement& one) {
    return !one.is_shard() || (one.dim >= 0 && one.dim < spec.shape().size());
  };
  return std::ranges::all_of(written, fits) && Layout(spec.mesh().shape(), spec.shape(), written) == spec.layout();
}

std::string hint_at_tolerance(const Tensor& got, const Tensor& wanted) {
  if (!is_floating(got.dtype())) return "";
  const double few_roundings = 8 * epsilon(got.dtype());
  if (first_difference(got, wanted, {few_roundings, 3 * few_roundings * typical_size(wanted)})) return "";
  return R"(
every difference is small enough to be rounding, which is allowed for if the scenario states no "tolerance")";
}

}  // namespace

std::optional<Difference> ExpectationCheck::Yardstick::compare(const Subject& subject, Basis basis, const Whole& got,
                                                               const Tensor& wanted) const {
  if (!tolerance.relative && !tolerance.absolute) return checker.comparer().compare(subject, {basis, got, wanted});
  const Tolerance stated = usual_tolerance(coarser(got.value.dtype(), wanted.dtype()), tolerance);
  return checker.comparer().compare_within(subject, got.value, wanted, stated);
}

std::string ExpectationCheck::Yardstick::describe(const Difference& difference, const Tensor& got, const Tensor& wanted,
                                                  std::string_view where, std::string_view source) const {
  // A number that the dtype cannot hold is shown as it was written.
  const bool fits = std::abs(difference.wanted.real()) <= facts_of(got.dtype()).format.largest;
  return fmt::format("element {} is {}{}, but {} {}\n{}{}{}", to_string(difference.element),
                     checker.spelt(difference.got, got.dtype()), where, source,
                     checker.spelt(difference.wanted, fits ? got.dtype() : DType::Float64), describe_extent(difference),
                     checker.comparer().remark(),
                     tolerance.relative || tolerance.absolute ? hint_at_tolerance(got, wanted) : "");
}

void ExpectationCheck::fail(const std::string& at, std::string message) {
  log_.fail(log_.next_place(), FailureKind::Expectation, std::move(message), false, at);
}

void ExpectationCheck::weaken(const std::string& reason) { checker_.comparer().weaken({log_.next_place()}, reason); }

void ExpectationCheck::prepare(const StepTaken& taken) {
  const std::optional<Expectations>& expect = taken.step->expect;
  taken_ = taken;
  earlier_.clear();
  loss_of_.clear();
  checker_.set_expected_result(nullptr);
  if (!expect) return;
  for (const Expectation& item : expect->items) {
    if (item.gradient) {
      const OnRanks all(code_, code_.world.everyone());
      loss_of_[item.gradient->of.name] = program_.read_from_any_mesh(item.gradient->of);
    }
    if (!item.equals || !program_.names().has(item.equals->name)) continue;
    checker_.set_expected_result(earlier_[item.equals->name] = program_.read_from_any_mesh(*item.equals));
  }
  first_instruction_ = code_.instructions.size();
}

void ExpectationCheck::add(const Values& values) {
  const Step& step = *taken_.step;
  if (step.expect) add_stated(*step.expect, values);
  if (std::holds_alternative<operation::Check>(step.operation) && !step.expect)
    weaken(R"(this check has no "expect", so it cannot fail)");
  if (flow_.needs_twin(taken_.position)) {
    const TwinRole role = flow_.is_differentiated(taken_.position) ? TwinRole::SecondOpinion : TwinRole::OnlyCheck;
    check_against_twin(checker_, twin_, taken_, 0, values[0], role);
  }
  if (std::holds_alternative<operation::Backward>(step.operation) && flow_.is_dead_end(step) &&
      program_.left_gradients_unchecked()) {
    weaken(R"(the gradients that this backward leaves on each rank are compared with nothing
give them, or what is made of them, an "expect" with "gradient")");
  }
  if (flow_.is_dead_end(step) && !values.empty() && !values[0]->is_placed()) {
    weaken(R"(this result of per-rank code is compared with nothing
pass it to from_local, or give it an "expect" with "equals", "data" or "shards")");
  }
}

void ExpectationCheck::add_stated(const Expectations& expect, const Values& values) {
  const auto says_nothing = [](const Expectation& item) { return item == Expectation{}; };
  const auto expects_no_calls = [](const Expectation& item) { return item.calls && item.calls->empty(); };
  if (std::ranges::all_of(expect.items, says_nothing)) {
    weaken(R"(this "expect" says nothing, so it cannot fail)");
  } else if (std::holds_alternative<operation::Check>(taken_.step->operation) &&
             std::ranges::any_of(expect.items, expects_no_calls)) {
    weaken(R"(a check makes no calls, so its "collectives" cannot fail
expect them of the step that makes the tensor)");
  }
  const size_t count = std::max<size_t>(values.size(), 1);
  if (expect.is_by_result && expect.items.size() != count) {
    expect.origin.fail(fmt::format("expected one entry for each of the step's {} tensor(s), and found {}",
                                   values.size(), expect.items.size()));
  }
  for (size_t i = 0; i < count; ++i) {
    const Expectation& item = expect.items[expect.is_by_result ? i : 0];
    if (!values.empty()) {
      const Ranks outsiders = program_.outsiders().of(values[i]->name);
      check_nothing_is_expected_of(outsiders, item, values[i]->name);
      const OnRanks holders(code_, code_.world.minus(code_.ranks, outsiders));
      add_for(item, values[i]);
      if (item.as_one_rank) check_against_twin(checker_, twin_, taken_, i, values[i], TwinRole::Expected);
    } else if (item != Expectation{.calls = item.calls}) {
      item.origin.fail(R"(this step has no result, so only its "collectives" can be expected)");
    }
    if (item.calls && (i == 0 || expect.is_by_result)) check_calls(*item.calls);
  }
}

void ExpectationCheck::check_nothing_is_expected_of(Ranks outsiders, const Expectation& expect,
                                                    const std::string& name) {
  if (expect.shards.empty() && expect.local_shapes.empty()) return;
  for (const int rank : outsiders->ranks()) {
    if ((!expect.shards.empty() && !expect.shards[rank].values.empty()) ||
        (!expect.local_shapes.empty() && product(expect.local_shapes[rank]) > 0)) {
      return fail(name, fmt::format("expected a shard on rank {}, which is outside the mesh and holds nothing", rank));
    }
  }
}

void ExpectationCheck::check_calls(const CallCounts& wanted) {
  const Step& step = *taken_.step;
  const bool is_backward = std::holds_alternative<operation::Backward>(step.operation);
  const Ranks bystanders = is_backward ? program_.outsiders().of(step.operands[0].name) : code_.world.nobody();
  const std::span<const Instruction> instructions = std::span(code_.instructions).subspan(first_instruction_);
  const Partition* classes = code_.world.overlap(code_.ranks, code_.world.overlay(bystanders, code_.ranks));
  for (const Instruction& instruction : instructions) {
    classes = code_.world.overlap(classes, code_.world.overlay(instruction.ranks, code_.ranks));
  }
  for (const int rank : classes->first_rank) {
    CallCounts made;
    for (const Instruction& instruction : instructions) {
      const Collective* collective = instruction.collective();
      if (!instruction.ranks->has(rank)) continue;
      if (collective != nullptr && collective->communicates()) ++made[std::string(name_of(collective->kind))];
      if (const auto* post = instruction.as<Post>()) ++made[post->message->is_send ? "send" : "recv"];
    }
    if (made == wanted || (made.empty() && bystanders->has(rank))) continue;
    return fail("",
                fmt::format("expected {}, but rank {} calls {}", describe_calls(wanted), rank, describe_calls(made)));
  }
}

void ExpectationCheck::check_shapes(const Expectation& expect, const Value& value) {
  const Register& local = *value->local;
  if (expect.shape) {
    for (const int rank : code_.world.overlap(local.shapes->classes, code_.ranks)->first_rank) {
      const Dims& shape = value->shape_seen_on(rank);
      if (shape == *expect.shape) continue;
      fail(value->name, fmt::format("expected shape {}, but it is {}", to_string(*expect.shape), to_string(shape)));
      break;
    }
  }
  if (expect.local_shapes.empty()) return;
  for (const int rank : code_.ranks->ranks()) {
    if (expect.local_shapes[rank] == local.shape_on(rank)) continue;
    return fail(value->name, fmt::format("expected shape {} on rank {}, but it is {}",
                                         to_string(expect.local_shapes[rank]), rank, to_string(local.shape_on(rank))));
  }
}

void ExpectationCheck::add_for(const Expectation& expect, const Value& value) {
  if (expect.placements) {
    const Spec& spec = expect.placements->origin.blame([&]() -> const Spec& { return value->spec(); });
    Placements wanted = placements_on(spec.mesh(), *expect.placements);
    for (Placement& placement : wanted) {
      if (placement.dim < 0 && placement.dim >= -spec.shape().size()) placement.dim += spec.shape().size();
    }
    if (!spells(wanted, spec)) {
      fail(value->name,
           fmt::format("expected placements {}, but they are {}", to_string(wanted), to_string(spec.placements())));
    }
  }
  if (expect.dtype && *expect.dtype != value->dtype()) {
    fail(value->name, fmt::format("expected dtype {}, but it is {}", name_of(*expect.dtype), name_of(value->dtype())));
  }
  check_shapes(expect, value);
  if (expect.data) {
    const Dims& shape = value->shape_seen_on(code_.ranks->low());
    if (std::ssize(expect.data->values) == product(shape)) {
      compare_whole(value, nullptr, tensor_of(*expect.data, shape, value->dtype()));
    } else {
      fail(value->name,
           fmt::format("expected {} value(s), but its shape is {}", expect.data->values.size(), to_string(shape)));
    }
  }
  if (expect.equals) {
    const auto earlier = earlier_.find(expect.equals->name);
    const Value other = earlier != earlier_.end() ? earlier->second : program_.read_from_any_mesh(*expect.equals);
    if (other == value) expect.equals->origin.fail("a tensor always equals itself; name another");
    compare_whole(value, other, {});
  }
  if (!expect.shards.empty()) compare_shards(expect.shards, value);
  if (expect.gradient) compare_gradient(*expect.gradient, value);
}

void ExpectationCheck::compare_gradient(const Expectation::Gradient& gradient, const Value& value) {
  const size_t leaf = program_.leaf_number(gradient.by);
  if (!is_floating(value->dtype())) gradient.by.origin.fail(fmt::format("{} is no floating tensor", value->name));
  std::shared_ptr<GradientReference>& reference = references_[loss_of_.at(gradient.of.name)];
  if (!reference) {
    reference = checker_.refer_to(gradient.of.origin.blame(
        [&] { return lowering_.true_derivatives(loss_of_.at(gradient.of.name), program_.leaves()); }));
  }
  checker_.expect_gradient(value, reference, leaf, gradient, tolerance_);
}

void ExpectationCheck::compare_whole(const Value& value, const Value& other, const Tensor& data) {
  const Basis basis = other && !flow_.equals_recorded(taken_.position) ? Basis::SameInputs : Basis::Recorded;
  const std::string source = other ? other->name + " has" : "expected";
  const bool is_elsewhere = other && !code_.world.covers(other->ranks, code_.ranks);
  auto look = [yardstick = Yardstick{checker_, tolerance_}, basis, source, data, is_elsewhere, name = value->name,
               ranks = code_.ranks](const std::vector<Observed>& seen, Checker::Place place, Ranks /*with_others*/) {
    Checker& checker = yardstick.checker;
    World& world = checker.world();
    const Partition* others = seen.back().classes();
    const Partition* classes = world.overlap(ranks, seen[0].classes());
    if (!is_elsewhere || others->count() == 0) classes = world.overlap(classes, others);
    checker.note_unchecked(ranks, classes, place);
    for (const int rank : classes->first_rank) {
      const Whole whole = seen[0].on(rank);
      const Tensor& got = whole.value;
      const Tensor wanted = seen.size() > 1 ? seen[1].on(is_elsewhere ? others->low() : rank).value : data;
      std::string message;
      if (!(got.shape() == wanted.shape())) {
        message = fmt::format("its shape on rank {} is {}, but {} {}", rank, to_string(got.shape()), source,
                              to_string(wanted.shape()));
      } else if (const auto difference = yardstick.compare({place, name}, basis, whole, wanted)) {
        const Value& checked = seen[0].value;
        const int holder = checked->is_placed() ? holder_of(checked->spec(), difference->element, rank) : rank;
        message = yardstick.describe(*difference, got, wanted, fmt::format(" (rank {})", holder), source) +
                  checker.diagnosis(seen[0], rank, wanted);
      }
      if (!message.empty()) return checker.log().fail(place, FailureKind::Expectation, message, false, name);
    }
  };
  const OnRanks both(code_, is_elsewhere ? code_.world.unite(code_.ranks, other->ranks) : code_.ranks);
  checker_.observe(other ? Values{value, other} : Values{value}, false, std::move(look));
}

void ExpectationCheck::compare_shards(const std::vector<Literal>& expected, const Value& value) {
  std::map<int, Tensor> shards;
  for (const int rank : code_.ranks->ranks()) {
    const Dims& shape = value->local->shape_on(rank);
    if (std::ssize(expected[rank].values) != product(shape)) {
      return fail(value->name, fmt::format("expected {} value(s) on rank {}, but its shard has shape {}",
                                           expected[rank].values.size(), rank, to_string(shape)));
    }
    shards[rank] = tensor_of(expected[rank], shape, value->dtype());
  }
  auto look = [&log = log_, shards, yardstick = Yardstick{checker_, tolerance_}, name = value->name](
                  const std::vector<Observed>& seen, Checker::Place place, Ranks /*ranks*/) {
    for (const auto& [rank, wanted] : shards) {
      const Tensor got = seen[0].shards.on(rank);
      const std::optional<Difference> difference = yardstick.compare({place, name}, Basis::Recorded, {got}, wanted);
      if (!difference) continue;
      const std::string where = fmt::format(" in the shard of rank {}", rank);
      return log.fail(place, FailureKind::Expectation, yardstick.describe(*difference, got, wanted, where, "expected"),
                      false, name);
    }
  };
  checker_.observe({value}, false, std::move(look));
}

}  // namespace shardsim::internal
