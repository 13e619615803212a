#include <fmt/format.h>

#include <shardsim/shardsim.hpp>
#include <unordered_map>

#include "sim/api/conversions.hpp"
#include "sim/input/default_entry.hpp"
#include "sim/input/rule_entry.hpp"
#include "sim/input/step_kinds.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/report/formats.hpp"
#include "sim/run/checked_run.hpp"
#include "sim/run/runner.hpp"
#include "sim/runtime/simulator.hpp"

namespace shardsim {

namespace in = internal;

namespace {

/// Lets only the public errors out.
template <class Action>
auto guarded(const Action& action) {
  try {
    return action();
  } catch (const in::Refusal& error) {
    throw InputError(error.what());
  } catch (const in::InputError& error) {
    throw InputError(error.what());
  } catch (const in::Fault& fault) {
    throw CheckFailed(std::string(name_of(fault.kind())), fault.what());
  } catch (const in::ShapeMismatch& mismatch) {
    throw CheckFailed(std::string(name_of(in::FailureKind::ShapeMismatch)), mismatch.what());
  }
}

in::Node describe_meshes(const SimulatorOptions& options) {
  in::Node::Members mesh{{"shape", in::Node::of(options.mesh_shape)}};
  if (!options.mesh_names.empty()) mesh.emplace_back("names", in::to_list(options.mesh_names));
  if (!options.ranks.empty())
    mesh.emplace_back("ranks", in::Node::of(Shape(options.ranks.begin(), options.ranks.end())));
  return in::Node::object(
      {{"mesh", in::Node::object(mesh)}, {"meshes", in::Node::parse(options.derived_meshes, "derived_meshes")}},
      "options");
}

/// The order check tells the operands of one collective apart by their names.
void give_distinct_names(const in::Values& operands) {
  std::unordered_map<std::string, in::Value> named;
  for (const in::Value& operand : operands) {
    while (named.try_emplace(operand->name, operand).first->second != operand) operand->name += "'";
  }
}

}  // namespace

struct Simulator::State {
  State(const SimulatorOptions& options, const in::Node& description)
      : seed(options.seed),
        meshes(description),
        root(meshes.root(description)),
        checked(root.world_size(), root, *backend, {.seed = seed}, options.checks) {}

  /// Lowers one step, and runs all that can then run.
  template <class Lower>
  in::Values take_step(const std::string& name, const Lower& lower) {
    return guarded([&] {
      checked.begin_step({name});
      in::Values values = lower();
      for (const in::Value& value : values) {
        if (value->name.empty()) value->name = name;
      }
      run(false);
      return values;
    });
  }

  void run(bool complete) {
    try {
      checked.run(complete);
    } catch (const in::Refusal&) {
      checked.drop_finished_steps();
      throw;
    }
    checked.checker().comparer().warn_of_weak_checks({}, "only a scenario can be run again in float64 to settle it",
                                                     checked.log());
    const std::vector<in::Failure> failures = checked.log().take_failures();
    checked.drop_finished_steps();
    if (failures.empty()) return;
    throw CheckFailed(std::string(name_of(failures[0].kind)),
                      fmt::format("{}: {}", failures[0].at, failures[0].message));
  }

  in::operation::Call call_of(const std::shared_ptr<const in::Op>& op, const in::Args& args, size_t operands) {
    if (!op->draws_for(operands)) return {op, op->bind(args, static_cast<int>(operands))};
    checked.steps().set_seed(in::mix(in::mix(seed, "draw"), draw_count++));
    std::vector<in::Args::Entry> own = args.entries();
    std::erase_if(own, [](const in::Args::Entry& entry) { return entry.first == "same_on"; });
    in::operation::Call call{op, op->bind(in::Args(std::move(own)), op->most_operands)};
    if (args.has("same_on")) call.same_on = meshes.dims_named(in::Node::of(args.value("same_on"), "same_on"), root);
    return call;
  }

  in::Operation operation_of(const std::string& op, const in::Values& operands, const Args& args,
                             const std::string& rule) {
    if (const std::shared_ptr<const in::Op> found = op_called(op)) {
      in::operation::Call call = call_of(found, in::to_args(args), operands.size());
      if (!rule.empty()) call.forced_rule = in::parse_rule(rule);
      return call;
    }
    if (!rule.empty()) in::refuse("{} takes no rule", op);
    if (op == "isend" || op == "irecv" || op == "wait" || op == "leaf")
      in::refuse("{} needs named tensors, so only a scenario can use it", op);
    give_distinct_names(operands);
    const in::Node step = in::Node::object({{"args", in::Node::object(in::to_members(args), op)}}, op);
    in::Operation operation = in::step_kinds().at(op).read(op, step, operands.size(), meshes);
    const auto* collective = std::get_if<in::operation::Collective>(&operation);
    if (collective != nullptr && collective->call.is_async)
      in::refuse("an async {} needs a wait, so only a scenario can use it", op);
    return operation;
  }

  /// Null for a step that is no call of an op.
  std::shared_ptr<const in::Op> op_called(const std::string& name) {
    if (const auto known = ops_by_name.find(name); known != ops_by_name.end()) return known->second;
    if (in::step_kinds().contains(name) && name != "check" && name != "backward") return nullptr;
    return ops_by_name.emplace(name, registry.get(name)).first->second;
  }

  const in::Placements& placements_of(const std::string& text) {
    if (const auto known = placements_by_text.find(text); known != placements_by_text.end()) return known->second;
    return placements_by_text.emplace(text, in::parse_placements(text)).first->second;
  }

  in::Code& code() { return checked.engine().code(); }

  const uint64_t seed;
  const std::unique_ptr<in::Backend> backend = in::make_simulator();
  const in::Meshes meshes;
  const in::Mesh root;
  in::Registry registry;
  in::CheckedRun checked;
  uint64_t tensor_count = 0;
  uint64_t draw_count = 0;
  /// A loop gives the same few again and again, and reading them is a tenth to a quarter of a small step.
  std::unordered_map<std::string, std::shared_ptr<const in::Op>> ops_by_name;
  std::unordered_map<std::string, in::Placements> placements_by_text;
};

struct Tensor::Data {
  std::shared_ptr<Simulator::State> state;
  in::Value value;

  const in::Value& value_in(Simulator::State& user) const {
    if (&user != state.get()) in::refuse("{} belongs to another simulator", value->name);
    if (!user.code().world.covers(value->ranks, user.code().ranks)) {
      in::refuse("{} has no value on some of these ranks", value->name);
    }
    return value;
  }

  const in::Shards& shards_on(const std::vector<int>& ranks) const {
    for (const int rank : ranks) {
      if (!value->ranks->has(rank) || !value->local->data.has(rank)) {
        in::refuse("rank {} has no value of {}, or is still waiting for it", rank, value->name);
      }
    }
    return value->local->data;
  }

  void check_rank(int rank) const {
    if (rank < 0 || rank >= state->root.world_size()) in::refuse("there is no rank {}", rank);
  }
};

bool Tensor::is_placed() const { return data_->value->is_placed(); }

std::string Tensor::placements() const {
  return guarded([&] { return to_string(data_->value->spec().placements()); });
}

Shape Tensor::shape() const {
  return guarded([&] { return Shape(data_->value->spec().shape().begin(), data_->value->spec().shape().end()); });
}

Array Tensor::whole(int rank) const {
  return guarded([&] {
    data_->check_rank(rank);
    const in::Spec& spec = data_->value->spec();
    return in::to_array(assemble(spec, data_->shards_on(spec.mesh().group(rank, spec.mesh().all_dims())), rank).value);
  });
}

Array Tensor::shard(int rank) const {
  return guarded([&] {
    data_->check_rank(rank);
    return in::to_array(data_->shards_on({rank}).on(rank));
  });
}

Simulator::Simulator(const SimulatorOptions& options)
    : state_(guarded([&] { return std::make_shared<State>(options, describe_meshes(options)); })) {}

template <class Values>
std::vector<Tensor> Simulator::wrap(const Values& values) const {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const in::Value& value : values) {
    tensors.push_back(Tensor(std::make_shared<const Tensor::Data>(Tensor::Data{state_, value})));
  }
  return tensors;
}

Tensor Simulator::tensor(const TensorOptions& options) {
  State& state = *state_;
  const uint64_t number = state.tensor_count++;
  const in::Values values = state.take_step(options.name.empty() ? fmt::format("t{}", number) : options.name, [&] {
    const in::Mesh& mesh =
        options.mesh.empty()
            ? state.root
            : state.meshes.chosen_by(in::Node::object({{"mesh", in::Node::of(options.mesh)}}, "tensor"));
    const in::Spec spec(
        mesh, in::Dims::from(options.shape), in::parse_dtype(options.dtype),
        options.placements.empty() ? in::Placements(mesh.ndim()) : in::parse_placements(options.placements));
    if (options.requires_grad && !is_floating(spec.dtype())) in::refuse("only a floating tensor can have a gradient");
    in::TensorDeclaration tensor{.spec = spec, .requires_grad = options.requires_grad};
    if (!options.data.empty()) tensor.fill = in::to_tensor({options.shape, options.data, options.dtype});
    if (options.requires_grad) state.checked.lowering().set_recording(in::Recording::OpsAndReceives);
    return in::Values{state.checked.load(tensor, in::mix(state.seed, number))};
  });
  return wrap(values)[0];
}

std::vector<Tensor> Simulator::step(const std::string& op, const std::vector<Tensor>& inputs, const Args& args,
                                    const std::string& rule) {
  State& state = *state_;
  const in::Values results = state.take_step(op, [&] {
    in::Values operands;
    operands.reserve(inputs.size());
    for (const Tensor& input : inputs) operands.push_back(input.data_->value_in(state));
    return state.checked.steps().lower(state.operation_of(op, operands, args, rule), operands, op);
  });
  return wrap(results);
}

Tensor Simulator::call(const std::string& op, const std::vector<Tensor>& inputs, const Args& args,
                       const std::string& rule) {
  std::vector<Tensor> results = step(op, inputs, args, rule);
  if (results.size() != 1) throw InputError(fmt::format("{} gives {} results; use step", op, results.size()));
  return std::move(results[0]);
}

Tensor Simulator::from_local(const Tensor& local, const std::string& placements) {
  State& state = *state_;
  const in::Values values = state.take_step("from_local", [&] {
    const in::Value& value = local.data_->value_in(state);
    return state.checked.steps().lower(in::operation::FromLocal{state.root, state.placements_of(placements)}, {value},
                                       "from_local");
  });
  return wrap(values)[0];
}

std::vector<Tensor> Simulator::backward(const Tensor& loss, const std::vector<Tensor>& leaves) {
  State& state = *state_;
  const in::Values gradients = state.take_step("backward", [&] {
    in::Values values;
    for (const Tensor& leaf : leaves) {
      values.push_back(leaf.data_->value_in(state));
      if (!values.back()->requires_grad) in::refuse("{} does not require a gradient", values.back()->name);
    }
    const in::Value& output = loss.data_->value_in(state);
    // This interface has no way to judge a gradient afterwards, so it takes only the backward that is checked.
    output->spec();
    in::Values found;
    for (const in::LeafGradient& one : state.checked.lowering().backward(output, nullptr, values))
      found.push_back(one.gradient);
    state.checked.lowering().clear_history();
    return found;
  });
  return wrap(gradients);
}

void Simulator::on_ranks(const std::vector<int>& ranks, const std::function<void()>& body) {
  in::Code& code = state_->code();
  std::vector<bool> is_listed(code.world.size());
  for (const int rank : ranks) {
    if (rank < 0 || rank >= code.world.size()) throw InputError(fmt::format("there is no rank {}", rank));
    is_listed[rank] = true;
  }
  const in::OnRanks takers(code, code.world.where([&](int rank) { return is_listed[rank] && code.ranks->has(rank); }));
  if (code.ranks->empty()) throw InputError("no rank would take these steps");
  body();
}

std::vector<std::string> Simulator::finish() {
  guarded([&] { state_->run(true); });
  std::vector<std::string> warnings;
  for (const in::Warning& warning : state_->checked.log().warnings)
    warnings.push_back(fmt::format("{}: {}", name_of(warning.kind), warning.message));
  return warnings;
}

void Simulator::register_kernel(Kernel kernel) {
  guarded([&] { state_->registry.add(in::to_op(std::move(kernel))); });
}

std::vector<RuleVerdict> Simulator::check_rules(const std::string& op, const std::vector<std::string>& inputs,
                                                const std::vector<std::string>& claims, const Args& args) const {
  return guarded([&] {
    in::Node::Members entry = in::default_entry(state_->registry, op, {inputs}, in::to_members(args));
    if (!claims.empty()) entry.emplace_back("claims", in::to_list(claims));
    const in::RuleOutcome outcome =
        in::RuleCheck(read_rule_entry(in::Node::object(entry, op), state_->registry)).run({state_->seed});
    std::vector<RuleVerdict> verdicts;
    for (const in::RuleVerdict& found : outcome.verdicts) {
      const auto failure = std::ranges::find(outcome.failures, found.rule, &in::Failure::at);
      verdicts.push_back({found.rule, found.verdict, found.trials,
                          failure != outcome.failures.end() ? failure->message : "", !found.proof.empty(), found.proof,
                          found.unproved_because});
    }
    return verdicts;
  });
}

ScenarioReport run_scenario(const std::string& json, uint64_t seed) {
  return guarded([&] {
    const in::Report report = in::run_scenarios({scenarios_in(in::Node::parse(json, "scenario"))}, "",
                                                *in::make_simulator(), {{.seed = seed}});
    if (!report.errors.empty()) throw InputError(report.errors[0]);
    return ScenarioReport{report.passed(), text_report(report, {}), json_report(report)};
  });
}

}  // namespace shardsim
