#include "sim/judges/moves/move_runner.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/lower/handover_lowering.hpp"
#include "core/lower/plan_lowering.hpp"
#include "sim/judges/call_counts.hpp"
#include "sim/judges/moves/arrival_check.hpp"
#include "sim/judges/moves/lone_pieces.hpp"
#include "sim/runtime/written_plan.hpp"

namespace shardsim::internal {
namespace {

std::vector<std::string> spellings(const Spec& spec) {
  std::vector<std::string> texts;
  for (const Placement& placement : spec.placements()) texts.push_back(to_string(placement));
  return texts;
}

Spec widened(const Spec& spec) {
  return {spec.mesh(), spec.shape(), is_floating(spec.dtype()) ? DType::Float64 : DType::Int64, spec.placements()};
}

/// A byte count past 64 bits is reported as the largest that fits.
int64_t saturated(double bytes) { return bytes < 0x1p63 ? static_cast<int64_t>(bytes) : INT64_MAX; }

void count_traffic(const Code& code, MoveResult& result) {
  double bytes = 0;
  for (const Instruction& instruction : code.instructions) {
    const Collective* collective = instruction.collective();
    if (collective == nullptr || !collective->communicates() || collective->groups->size == 1) continue;
    ++result.collectives[std::string(name_of(collective->kind))];
    bytes += collective->bytes;
  }
  result.bytes = saturated(bytes);
}

void check_traffic(const MoveResult& result, const MoveOptions& options, std::vector<Failure>& failures) {
  if (options.expected_collectives && *options.expected_collectives != result.collectives) {
    failures.push_back({FailureKind::Expectation, "",
                        fmt::format("the plan makes {}, and {} was expected", describe_calls(result.collectives),
                                    describe_calls(*options.expected_collectives))});
  }
  if (options.max_bytes && result.bytes > *options.max_bytes) {
    failures.push_back({FailureKind::Expectation, "",
                        fmt::format("the plan ({}) moves {} bytes a rank, and max_bytes is {}",
                                    describe_calls(result.collectives), result.bytes, *options.max_bytes)});
  }
}

}  // namespace

std::pair<MoveResult, std::vector<Failure>> MoveRunner::run(const Spec& from, const Spec& to,
                                                            const MoveOptions& options) {
  MoveResult result{spellings(from), spellings(to)};
  const bool changes_mesh = !(from.mesh() == to.mesh());
  if (from.layout().pending().empty() && to.layout().pending().empty()) {
    result.lower_bound = changes_mesh ? saturated(plan_handover(from, to).elements() * size_of(from.dtype()))
                                      : lower_bound_elements(from.layout(), to.layout()) * size_of(from.dtype());
  }
  Planned plan;
  if (!options.plan)
    plan = changes_mesh ? Planned(plan_handover(from, to)) : Planned(make_plan(from.layout(), to.layout()));
  Local moved;
  try {
    moved = lower(from, to, filled_with(from, marked_elements(from)), plan, options);
  } catch (const ShapeMismatch& mismatch) {
    return {result, {{FailureKind::ShapeMismatch, "", mismatch.what()}}};
  }
  count_traffic(engine_.code(), result);

  World& world = engine_.world();
  std::optional<Failure> failure = check_shapes(world, to, *moved->shapes);
  result.checked = !failure && !settings_.shapes_only;
  if (result.checked) {
    execute(std::move(moved), [&](const Shards& shards) { failure = check_elements(world, from, to, shards); });
  }
  // Only process 0 sees a wrong element, so what runs must not depend on one.
  if (result.checked && options.expected_shards) {
    execute(lower(from, to, filled_with(from, {}), plan, options), [&](const Shards& shards) {
      if (!failure) failure = check_expected_shards(from, to, shards, *options.expected_shards);
    });
  }
  if (result.checked && !tells_elements_apart(from, to)) {
    const Spec source = widened(from);
    const Spec target = widened(to);
    execute(lower(source, target, filled_with(source, marked_elements(from)), plan, options),
            [&](const Shards& shards) {
              // Where both fail, this one can say which element went astray.
              if (auto exact = check_elements(world, source, target, shards)) failure = std::move(exact);
            });
  }
  if (result.checked && options.plan) {
    std::optional<Failure> lost = try_lone_pieces(widened(from), widened(to), options);
    if (!failure) failure = std::move(lost);
  }
  std::vector<Failure> failures;
  if (failure) failures.push_back(std::move(*failure));
  check_traffic(result, options, failures);
  return {std::move(result), std::move(failures)};
}

std::optional<Failure> MoveRunner::try_lone_pieces(const Spec& from, const Spec& to, const MoveOptions& options) {
  World& world = engine_.world();
  std::optional<Failure> failure;
  for (const int piece : pieces_to_try_alone(from, *options.plan)) {
    execute(lower(from, to, lone_piece_source(world, from, piece), {}, options), [&](const Shards& shards) {
      if (failure) return;
      failure = check_elements(world, from, to, shards);
      if (!failure) return;
      const int holder =
          world.groups(from.mesh(), from.layout().pending())->members(world.ranks_of(from.mesh())->low())[piece];
      failure->message += fmt::format("\nthat is when the piece of rank {} holds the whole value", holder);
    });
  }
  return failure;
}

LeafSource MoveRunner::filled_with(const Spec& spec, fill::Arange elements) {
  return leaf_source(engine_.world(), spec, elements, settings_.seed);
}

Local MoveRunner::lower(const Spec& from, const Spec& to, LeafSource leaf, const Planned& planned,
                        const MoveOptions& options) {
  engine_.discard_code();
  Code& code = engine_.code();
  Local value = Lowering(code, nullptr).load(from, leaf.varies, std::move(leaf.load))->local;
  const Ranks holders = code.world.ranks_of(from.mesh());
  if (!options.plan) {
    const OnRanks takers(code, code.world.unite(holders, code.world.ranks_of(to.mesh())));
    if (const auto* plan = std::get_if<Plan>(&planned)) return emit_plan(code, from.mesh(), *plan, value, "the tensor");
    return emit_handover(code, from, to, std::get<Handover>(planned), value, "the tensor");
  }
  value = padded_with_nothing(code, value, holders, from.shape());
  for (size_t i = 0; i < options.plan->size(); ++i) {
    try {
      value = emit_written_step(code, (*options.plan)[i], from, value);
    } catch (const ShapeMismatch& mismatch) {
      throw ShapeMismatch(fmt::format("plan[{}]: {}", i, mismatch.what()));
    }
  }
  return value;
}

void MoveRunner::execute(Local result, const std::function<void(const Shards&)>& look) {
  engine_.code().emit(Observe{[&](std::span<const Shards> inputs) { look(inputs[0]); }}, {std::move(result)}, {});
  if (const std::optional<RefusedStep> refused = engine_.run()) refuse("{}", refused->cause);
}

}  // namespace shardsim::internal
