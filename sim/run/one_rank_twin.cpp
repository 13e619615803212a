#include "sim/run/one_rank_twin.hpp"

#include <fmt/format.h>

#include <unordered_map>

#include "core/tensor/math.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/run/checked_run.hpp"
#include "sim/runtime/assignments.hpp"
#include "sim/runtime/program_lowering.hpp"

namespace shardsim::internal {
namespace {

Mesh on_one_rank(const Mesh& mesh) { return Mesh(Dims::filled(mesh.ndim(), 1), mesh.names()); }

void shrink(MeshAxes& axes) { axes.mesh = on_one_rank(axes.mesh); }

void shrink(Group& group) {
  if (auto* axes = std::get_if<MeshAxes>(&group)) return shrink(*axes);
  refuse("its group is a list of ranks");
}

template <class Part>
void shrink(std::optional<Part>& part) {
  if (part) shrink(*part);
}

/// Refuses a step that tells ranks apart.
Step on_one_rank(Step step, const std::string& message_obstacle) {
  if (!step.when.ranks.empty() || !step.when.coordinates.empty()) refuse(R"(it has a "when")");
  std::visit(
      [](auto& operation) {
        if constexpr (requires { operation.group; }) shrink(operation.group);
        if constexpr (requires { operation.axes; }) shrink(operation.axes);
        if constexpr (requires { operation.mesh; }) operation.mesh = on_one_rank(operation.mesh);
      },
      step.operation);
  if (auto* call = std::get_if<operation::Call>(&step.operation)) {
    call->forced_rule.reset();
    shrink(call->same_on);
  }
  if (auto* move = std::get_if<operation::Redistribute>(&step.operation); move != nullptr && move->to_mesh)
    move->to_mesh = on_one_rank(*move->to_mesh);
  if (auto* collective = std::get_if<operation::Collective>(&step.operation)) {
    // Whatever its source, pairs or split sizes, it gives its operand.
    collective->call.source = 0;
    if (!collective->call.sources.empty()) collective->call.sources = {0};
    if (step.operands.size() == 2) step.operands.pop_back();
  }
  if (const auto* end = std::get_if<operation::MessageEnd>(&step.operation)) {
    if (end->peer) refuse("it names a peer");
    if (!message_obstacle.empty()) refuse("{}", message_obstacle);
  }
  return step;
}

class TwinRun {
 public:
  /// With a `message_obstacle`, no message is sent.
  TwinRun(const Program& program, const RunSettings& settings, Tracker& tracker, Twin& twin,
          std::string message_obstacle)
      : program_(program),
        seed_(settings.seed),
        tracker_(tracker),
        twin_(twin),
        message_obstacle_(std::move(message_obstacle)),
        backend_(&tracker),
        run_(1, std::nullopt, backend_, settings, false) {}

  /// Says what stopped it, if anything did.
  std::string run() {
    lower();
    try {
      run_.run(true);
    } catch (const Refusal& refusal) {
      return refusal.what();
    }
    const std::vector<Failure> failures = run_.log().take_failures();
    return failures.empty() ? "" : failures[0].message.substr(0, failures[0].message.find('\n'));
  }

 private:
  /// The names go out of scope before the run, so that each value is freed after its last use.
  void lower() {
    ProgramLowering names(run_.engine().code(), run_.lowering(), run_.steps(), [](const Value& /*named*/) {});
    const bool records = std::ranges::any_of(program_.steps, takes_gradient);
    run_.lowering().set_recording(records ? Recording::OpsAndReceives : Recording::Nothing);
    for (const TensorDeclaration& tensor : program_.tensors) names.declare(tensor.name, load(tensor));
    for (int iteration = 0; iteration < program_.iterations; ++iteration) {
      if (iteration > 0) names.cut_history();
      for (size_t leaf = 0; iteration > 0 && leaf < names.leaves().size(); ++leaf) names.renew_leaf(leaf);
      for (size_t position = 0; position < program_.order.size(); ++position) {
        const Step& step = program_.steps[program_.order[position].step];
        const std::vector<int>& iterations = step.when.iterations;
        if (iterations.empty() || std::ranges::count(iterations, iteration) > 0)
          take({&step, position, iteration}, names);
      }
    }
    run_.lowering().clear_history();
  }

  Value load(const TensorDeclaration& tensor) {
    run_.begin_step({tensor.name});
    const Spec& spec = tensor.spec;
    const Spec whole(on_one_rank(spec.mesh()), spec.shape(), spec.dtype(), spec.placements());
    const auto* given = std::get_if<fill::Shards>(&tensor.fill);
    if (given == nullptr)
      return run_.steps().load({tensor.name, whole, tensor.fill, tensor.requires_grad}, mix(seed_, tensor.name));
    // The pieces are added on the tracker, where their sum is not rounded to their dtype.
    World world(program_.ranks);
    SlotMaps maps(world);
    Shards shards{maps.get(world.each_alone(), world.each_alone())};
    for (const Tensor& shard : given->by_rank) shards.blocks.push_back(tracker_.adopt(shard));
    const auto source = [value = contiguous(assemble(spec, shards, 0).value)](std::span<const int> /*ranks*/) {
      return value;
    };
    Value value = run_.lowering().load(whole, run_.engine().world().everyone(), {source});
    value->requires_grad = tensor.requires_grad;
    return value;
  }

  void take(const StepTaken& taken, ProgramLowering& names) {
    const Step& step = *taken.step;
    std::string obstacle = inherited_obstacle(step);
    Values values;
    const auto stop = [&](const std::exception& error) {
      const SourceLine source = step.source.value_or(step.origin.source());
      obstacle = fmt::format("{}{} cannot: {}", step.op, source.line > 0 ? fmt::format(" on line {}", source.line) : "",
                             error.what());
    };
    try {
      run_.begin_step({step.subject});
      run_.steps().set_seed(taken.seed(seed_));
      if (obstacle.empty() && draws_by_rank(step, names)) refuse("its ranks draw different numbers");
      if (obstacle.empty())
        values = names.lower(on_one_rank(step, message_obstacle_), run_.engine().world().everyone());
    } catch (const Refusal& error) {
      stop(error);
    } catch (const InputError& error) {
      stop(error);
    } catch (const Fault& error) {
      stop(error);
    } catch (const ShapeMismatch& error) {
      stop(error);
    }
    for (const std::string& output : step.outputs) obstacles_[output] = obstacle;
    if (const auto* backward = std::get_if<operation::Backward>(&step.operation)) {
      // What a backward could not add stays missing from the sum, and from the leaves that later ones do not reach.
      const bool keeps_earlier = backward->accumulates || names.left_gradients_unchecked();
      if (!obstacle.empty() || !keeps_earlier) gradient_obstacle_ = obstacle;
      std::erase_if(obstacles_, [&](const auto& entry) {
        return entry.first.ends_with(".grad") && (!keeps_earlier || entry.second.empty());
      });
    }
    const auto wanted = twin_.find(taken);
    if (wanted == twin_.end()) return;
    wanted->second = {{}, obstacle};
    const auto keep = [&kept = wanted->second.values](std::span<const Shards> inputs) {
      for (const Shards& input : inputs) kept.push_back(input.on(0));
    };
    run_.engine().code().emit(Observe{keep}, locals_of(values), {});
  }

  bool draws_by_rank(const Step& step, ProgramLowering& names) const {
    const auto* call = std::get_if<operation::Call>(&step.operation);
    if (call == nullptr || !call->op->draws_for(step.operands.size())) return false;
    const auto* alike = call->same_on ? std::get_if<MeshAxes>(&*call->same_on) : nullptr;
    return (alike != nullptr ? alike->group_size() : 1) < program_.ranks && !names.read(step.operands[0])->is_placed();
  }

  std::string inherited_obstacle(const Step& step) const {
    for (const Operand& operand : step.operands) {
      const auto found = obstacles_.find(operand.name);
      if (found != obstacles_.end() && !found->second.empty()) return found->second;
      if (found == obstacles_.end() && operand.name.ends_with(".grad") && !gradient_obstacle_.empty())
        return gradient_obstacle_;
    }
    return "";
  }

  const Program& program_;
  uint64_t seed_;
  Tracker& tracker_;
  Twin& twin_;
  std::string message_obstacle_;
  HostBackend backend_;
  CheckedRun run_;
  /// By name, why the twin has no such tensor; empty if it has.
  std::unordered_map<std::string, std::string> obstacles_;
  /// The same, for the gradients that no step has assigned since a backward.
  std::string gradient_obstacle_;
};

}  // namespace

void run_twin(const Program& program, const RunSettings& settings, Tracker& tracker, Twin& twin) {
  if (twin.empty()) return;
  std::string cause = TwinRun(program, settings, tracker, twin, "").run();
  // Messages that do not fit one rank stop the whole run, though most of it may not need them.
  const auto sends = [](const Step& step) { return std::holds_alternative<operation::MessageEnd>(step.operation); };
  if (!cause.empty() && std::ranges::any_of(program.steps, sends))
    cause = TwinRun(program, settings, tracker, twin, cause).run();
  for (auto& [taken, result] : twin) {
    if (result.values.empty() && result.obstacle.empty()) result.obstacle = cause;
  }
}

}  // namespace shardsim::internal
