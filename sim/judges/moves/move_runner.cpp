#include "sim/judges/moves/move_runner.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/exec/executor.hpp"
#include "core/lower/plan_lowering.hpp"
#include "sim/judges/moves/arrival_check.hpp"
#include "sim/runtime/leaf_source.hpp"

namespace shardsim::internal {
namespace {

std::vector<std::string> spellings(const Spec& spec) {
  std::vector<std::string> texts;
  for (const Placement& placement : spec.placements()) texts.push_back(to_string(placement));
  return texts;
}

Spec in_dtype(const Spec& spec, DType dtype) { return {spec.mesh(), spec.shape(), dtype, spec.placements()}; }

/// The code of one move, in one dtype.
struct LoweredMove {
  /// Throws Fault where a step of a user's plan is given shapes that it cannot take.
  LoweredMove(World& world, const Spec& from, const Plan& plan, const MoveOptions& options, uint64_t seed)
      : lowering(world, nullptr) {
    LeafSource leaf = leaf_source(world, from, {Fill::Arange{}, seed});
    result = lowering.load(from, leaf.varies, std::move(leaf.source))->local;
    if (!options.plan) {
      result = emit_plan(lowering.code, from.mesh(), plan, result, "the tensor");
      return;
    }
    for (size_t i = 0; i < options.plan->size(); ++i) {
      try {
        result = emit_collective(lowering.code, call_of(world, (*options.plan)[i], from), result);
      } catch (const Fault& fault) {
        throw Fault(fault.kind(), fmt::format("plan[{}]: {}", i, fault.what()));
      }
    }
  }

  Lowering lowering;
  Local result;
};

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
    failures.push_back({"expectation", "",
                        fmt::format("the plan makes {}, and {} was expected", describe_calls(result.collectives),
                                    describe_calls(*options.expected_collectives))});
  }
  if (options.max_bytes && result.bytes > *options.max_bytes) {
    failures.push_back({"expectation", "",
                        fmt::format("the plan ({}) moves {} bytes a rank, and max_bytes is {}",
                                    describe_calls(result.collectives), result.bytes, *options.max_bytes)});
  }
}

}  // namespace

std::pair<MoveResult, std::vector<Failure>> MoveRunner::run(const Spec& from, const Spec& to,
                                                            const MoveOptions& options) {
  MoveResult result{spellings(from), spellings(to)};
  if (from.layout().pending().empty() && to.layout().pending().empty()) {
    result.lower_bound = lower_bound_elements(from.layout(), to.layout()) * size_of(from.dtype());
  }
  const Plan plan = options.plan ? Plan{} : make_plan(from.layout(), to.layout());
  std::optional<LoweredMove> move;
  try {
    move.emplace(world_, from, plan, options, settings_.seed);
  } catch (const Fault& fault) {
    return {result, {{fault.kind(), "", fault.what()}}};
  }
  count_traffic(move->lowering.code, result);

  std::optional<Failure> failure = check_shapes(world_, to, *move->result->shapes);
  result.checked = !failure && !settings_.shapes_only;
  if (result.checked) {
    const bool needs_wide_pass = !tells_elements_apart(from, to);
    const DType wide = is_floating(from.dtype()) ? DType::Float64 : DType::Int64;
    check_memory(move->lowering.code, needs_wide_pass ? wide : from.dtype());
    // Only process 0 sees a wrong element, so what runs must not depend on one.
    if (needs_wide_pass) {
      const Spec wide_from = in_dtype(from, wide);
      LoweredMove exact(world_, wide_from, plan, options, settings_.seed);
      execute(exact.lowering.code, exact.result,
              [&](const Shards& shards) { failure = check_elements(world_, wide_from, in_dtype(to, wide), shards); });
    }
    execute(move->lowering.code, move->result, [&](const Shards& shards) {
      if (!failure) failure = check_elements(world_, from, to, shards);
      if (!failure && options.expected_shards)
        failure = check_expected_shards(from, to, shards, *options.expected_shards);
    });
  }
  std::vector<Failure> failures;
  if (failure) failures.push_back(std::move(*failure));
  check_traffic(result, options, failures);
  return {std::move(result), std::move(failures)};
}

void MoveRunner::check_memory(const Code& code, DType dtype) const {
  constexpr double scratch_shards = 3;
  double peak = 0;
  double before = 0;
  for (const Instruction& instruction : code.instructions) {
    const Register& value = *instruction.outputs[0];
    double largest = 0;
    for (const Dims& shape : value.shapes->shapes) largest = std::max(largest, static_cast<double>(product(shape)));
    const int slots = settings_.share_slots ? world_.size() / value.sharing : world_.size();
    const double held = largest * std::max(slots, std::min(machine_.backend.owner_count(), world_.size()));
    peak = std::max(peak, before + held + scratch_shards * largest);
    before = held;
  }
  if (const double bytes = peak * size_of(dtype); bytes > settings_.max_memory) {
    refuse("this needs about {} of memory, and the limit is {}; use a smaller shape, or --shapes-only",
           describe_bytes(bytes), describe_bytes(settings_.max_memory));
  }
}

void MoveRunner::execute(Code& code, const Local& result, const std::function<void(const Shards&)>& look) const {
  code.emit(Observe{[&](std::span<const Shards> inputs) { look(inputs[0]); }}, {result}, {});
  Executor executor(code, machine_);
  for (const Action& action : Scheduler(code).advance()) executor.run(action);
  if (executor.refusal) refuse("{}", executor.refusal->cause);
}

}  // namespace shardsim::internal
