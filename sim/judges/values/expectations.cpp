#include "sim/judges/values/expectations.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/tensors.hpp"
#include "sim/judges/call_counts.hpp"

namespace shardsim::internal {
namespace {

int64_t count_values(const Node& node) {
  if (!node.is_array()) return 1;
  int64_t count = 0;
  for (const Node& item : node.items()) count += count_values(item);
  return count;
}

/// An expected value is not rounded to an integer type, or 2.5 would pass for 2.
DType dtype_for_expected(const Node& node, DType dtype) {
  if (is_floating(dtype)) return dtype;
  if (!node.is_array()) return node.as_scalar().dtype() == DType::Float64 ? DType::Float64 : DType::Int64;
  const auto is_fractional = [&](const Node& item) { return dtype_for_expected(item, dtype) == DType::Float64; };
  return std::ranges::any_of(node.items(), is_fractional) ? DType::Float64 : DType::Int64;
}

std::string describe(const Difference& difference, DType dtype, std::string_view where, std::string_view source) {
  return fmt::format("element {} is {}{}, but {} {}\n{}", to_string(difference.element),
                     to_string(difference.got, dtype), where, source, to_string(difference.wanted, dtype),
                     describe_extent(difference));
}

std::string hint_at_tolerance(const Tensor& got, const Tensor& wanted) {
  if (!is_floating(got.dtype())) return "";
  const double few_roundings = 8 * epsilon(got.dtype());
  if (first_difference(got, wanted, {few_roundings, few_roundings * typical_size(wanted)})) return "";
  return R"(
every difference is small enough to be rounding; the scenario's "tolerance" sets what "expect" allows)";
}

}  // namespace

Expectations::Expectations(Engine& engine, Names& names, const Node& scenario) : engine_(engine), names_(names) {
  const std::optional<Node> tolerance = scenario.find("tolerance");
  if (!tolerance) return;
  tolerance->allow_keys({"rtol", "atol"});
  for (const auto& [key, node] : tolerance->members()) {
    const double value = node.as_scalar().real();
    if (!std::isfinite(value) || value < 0) node.fail("expected a finite number that is not negative");
    (key == "rtol" ? relative_ : absolute_) = value;
  }
}

Tolerance Expectations::tolerance_for(DType dtype) const {
  if (!is_floating(dtype)) return {};
  const FloatFormat& format = facts_of(dtype).format;
  return {relative_.value_or(format.usual_rtol), absolute_.value_or(format.usual_atol)};
}

void Expectations::fail(const std::string& at, std::string message) {
  engine_.log.fail(engine_.log.next_place(), "expectation", std::move(message), false, at);
}

void Expectations::prepare(const std::optional<Node>& expect) {
  earlier_.clear();
  engine_.checker.expected_result = nullptr;
  if (!expect) return;
  for (const Node& item : expect->items()) {
    const std::optional<Node> other = item.is_object() ? item.find("equals") : std::nullopt;
    if (!other || !names_.has(other->as_string())) continue;
    engine_.checker.expected_result = earlier_[other->as_string()] = names_.read(*other);
  }
}

void Expectations::add(const Node& expect, const Values& values, size_t first_instruction) {
  const std::vector<Node> items = expect.items();
  if (expect.is_array() && items.size() != std::max<size_t>(values.size(), 1)) {
    expect.fail(fmt::format("expected one entry for each of the step's {} tensor(s), and found {}", values.size(),
                            items.size()));
  }
  for (size_t i = 0; i < std::max<size_t>(values.size(), 1); ++i) {
    const Node& item = items[expect.is_array() ? i : 0];
    if (values.empty()) {
      item.allow_keys({"collectives"});
    } else {
      item.allow_keys({"placements", "shape", "dtype", "data", "equals", "local_shapes", "shards", "collectives"});
      add_for(item, values[i]);
    }
    if (item.find("collectives") && (i == 0 || expect.is_array()))
      check_calls(item.at("collectives"), first_instruction);
  }
}

void Expectations::check_calls(const Node& expected, size_t first_instruction) {
  const CallCounts wanted = read_call_counts(expected);
  const Code& code = engine_.lowering.code;
  const std::span<const Instruction> instructions = std::span(code.instructions).subspan(first_instruction);
  const Partition* classes = code.ranks;
  for (const Instruction& instruction : instructions) {
    classes = code.world.overlap(classes, code.world.overlay(instruction.ranks, code.ranks));
  }
  for (const int rank : classes->first_rank) {
    CallCounts made;
    for (const Instruction& instruction : instructions) {
      const Collective* collective = instruction.collective();
      if (!instruction.ranks->has(rank)) continue;
      if (collective != nullptr && collective->communicates()) ++made[std::string(name_of(collective->kind))];
      if (const auto* post = instruction.as<Post>()) ++made[post->message->is_send ? "send" : "recv"];
    }
    if (made == wanted) continue;
    return fail("",
                fmt::format("expected {}, but rank {} calls {}", describe_calls(wanted), rank, describe_calls(made)));
  }
}

void Expectations::check_shapes(const Node& expect, const Value& value) {
  const Code& code = engine_.lowering.code;
  const Register& local = *value->local;
  if (const std::optional<Node> node = expect.find("shape")) {
    const Dims wanted = read_shape(*node);
    for (const int rank : code.world.overlap(local.shapes->classes, code.ranks)->first_rank) {
      const Dims& shape = value->is_placed() ? value->spec().shape() : local.shape_on(rank);
      if (shape == wanted) continue;
      fail(value->name, fmt::format("expected shape {}, but it is {}", to_string(wanted), to_string(shape)));
      break;
    }
  }
  for (const char* key : {"local_shapes", "shards"}) {
    const std::optional<Node> node = expect.find(key);
    if (node && static_cast<int>(node->items().size()) != code.world.size()) {
      node->fail(
          fmt::format("expected {} entries, one for each rank, and found {}", code.world.size(), node->items().size()));
    }
  }
  if (const std::optional<Node> node = expect.find("local_shapes")) {
    const std::vector<Node> items = node->items();
    for (const int rank : code.ranks->ranks()) {
      const Dims wanted = read_shape(items[rank]);
      if (wanted == local.shape_on(rank)) continue;
      return fail(value->name, fmt::format("expected shape {} on rank {}, but it is {}", to_string(wanted), rank,
                                           to_string(local.shape_on(rank))));
    }
  }
}

void Expectations::add_for(const Node& expect, const Value& value) {
  const Code& code = engine_.lowering.code;
  if (const std::optional<Node> node = expect.find("placements")) {
    const Spec& spec = node->blame([&]() -> const Spec& { return value->spec(); });
    Placements wanted = read_placements(*node, spec.mesh());
    for (Placement& placement : wanted) {
      if (placement.dim < 0 && placement.dim >= -spec.shape().size()) placement.dim += spec.shape().size();
    }
    if (wanted != spec.placements()) {
      fail(value->name,
           fmt::format("expected placements {}, but they are {}", to_string(wanted), to_string(spec.placements())));
    }
  }
  if (const std::optional<Node> node = expect.find("dtype"); node && read_dtype(*node) != value->dtype()) {
    fail(value->name,
         fmt::format("expected dtype {}, but it is {}", name_of(read_dtype(*node)), name_of(value->dtype())));
  }
  check_shapes(expect, value);
  if (const std::optional<Node> node = expect.find("data")) {
    const Dims& shape = value->is_placed() ? value->spec().shape() : value->local->shape_on(code.ranks->first_rank[0]);
    if (count_values(*node) == product(shape)) {
      compare_whole(value, nullptr, read_values(*node, shape, dtype_for_expected(*node, value->dtype()), "data"));
    } else {
      fail(value->name,
           fmt::format("expected {} value(s), but its shape is {}", count_values(*node), to_string(shape)));
    }
  }
  if (const std::optional<Node> node = expect.find("equals")) {
    const auto earlier = earlier_.find(node->as_string());
    const Value other = earlier != earlier_.end() ? earlier->second : names_.read(*node);
    if (other == value) node->fail("a tensor always equals itself; name another");
    compare_whole(value, other, {});
  }
  if (const std::optional<Node> node = expect.find("shards")) compare_shards(*node, value);
}

void Expectations::compare_whole(const Value& value, const Value& other, const Tensor& data) {
  const bool other_is_coarser = other && epsilon(other->dtype()) > epsilon(value->dtype());
  const Tolerance tolerance = tolerance_for(other_is_coarser ? other->dtype() : value->dtype());
  const std::string source = other ? other->name + " has" : "expected";
  auto look = [&engine = engine_, tolerance, source, data, name = value->name](const std::vector<Observed>& seen,
                                                                               Checker::Place place, Ranks ranks) {
    const Partition* classes = ranks;
    for (const Observed& each : seen) classes = engine.world.overlap(classes, each.classes());
    engine.checker.note_unchecked(ranks, classes, place);
    for (const int rank : classes->first_rank) {
      const Tensor got = seen[0].on(rank).value;
      const Tensor wanted = seen.size() > 1 ? seen[1].on(rank).value : data;
      std::string message;
      if (!(got.shape() == wanted.shape())) {
        message = fmt::format("its shape on rank {} is {}, but {} {}", rank, to_string(got.shape()), source,
                              to_string(wanted.shape()));
      } else if (const std::optional<Difference> difference = first_difference(got, wanted, tolerance)) {
        const Value& checked = seen[0].value;
        const int holder = checked->is_placed() ? holder_of(checked->spec(), difference->element, rank) : rank;
        message = describe(*difference, got.dtype(), fmt::format(" (rank {})", holder), source) +
                  engine.checker.diagnosis(seen[0], rank, wanted) + hint_at_tolerance(got, wanted);
      }
      if (!message.empty()) return engine.log.fail(place, "expectation", message, false, name);
    }
  };
  engine_.checker.observe(other ? Values{value, other} : Values{value}, false, std::move(look));
}

void Expectations::compare_shards(const Node& expected, const Value& value) {
  const std::vector<Node> items = expected.items();
  Tensors shards(items.size());
  for (const int rank : engine_.lowering.code.ranks->ranks()) {
    const Dims& shape = value->local->shape_on(rank);
    if (count_values(items[rank]) != product(shape)) {
      return fail(value->name, fmt::format("expected {} value(s) on rank {}, but its shard has shape {}",
                                           count_values(items[rank]), rank, to_string(shape)));
    }
    shards[rank] = read_values(items[rank], shape, dtype_for_expected(items[rank], value->dtype()), "the shard");
  }
  auto look = [&log = engine_.log, shards, tolerance = tolerance_for(value->dtype()), name = value->name](
                  const std::vector<Observed>& seen, Checker::Place place, Ranks ranks) {
    for (const int rank : ranks->ranks()) {
      const Tensor got = seen[0].shards.on(rank);
      const std::optional<Difference> difference = first_difference(got, shards[rank], tolerance);
      if (!difference) continue;
      const std::string where = fmt::format(" in the shard of rank {}", rank);
      return log.fail(place, "expectation", describe(*difference, got.dtype(), where, "expected"), false, name);
    }
  };
  engine_.checker.observe({value}, false, std::move(look));
}

}  // namespace shardsim::internal
