#include <fmt/format.h>

#include <shardsim/shardsim.hpp>

#include "sim/api/conversions.hpp"
#include "sim/input/default_entry.hpp"
#include "sim/input/json/writer.hpp"
#include "sim/report/formats.hpp"
#include "sim/run/runner.hpp"
#include "sim/runtime/leaf_source.hpp"
#include "sim/runtime/simulator.hpp"
#include "sim/runtime/step.hpp"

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
    throw CheckFailed(fault.kind(), fault.what());
  }
}

in::Node parse_object(const in::JsonMembers& members, std::string name) {
  return in::Node::parse(in::json_object(members), std::move(name));
}

std::string args_json(const Args& args) {
  in::JsonMembers members;
  for (const auto& [name, arg] : args) members.emplace_back(name, in::to_json(arg));
  return in::json_object(members);
}

in::Node meshes_json(const SimulatorOptions& options) {
  in::JsonMembers mesh{{"shape", in::to_json(options.mesh_shape)}};
  if (!options.mesh_names.empty()) mesh.emplace_back("names", in::json_strings(options.mesh_names));
  if (!options.ranks.empty())
    mesh.emplace_back("ranks", in::to_json(Shape(options.ranks.begin(), options.ranks.end())));
  return parse_object({{"mesh", in::json_object(mesh)}, {"meshes", options.derived_meshes}}, "options");
}

}  // namespace

struct Simulator::State {
  explicit State(const SimulatorOptions& options)
      : description(meshes_json(options)),
        meshes(description),
        root(meshes.root(description)),
        engine(root, *backend, {.seed = options.seed}, options.checks) {}

  /// Lowers one step, and runs all that can then run.
  template <class Lower>
  in::Values take_step(const std::string& name, const Lower& lower) {
    return guarded([&] {
      engine.begin_step({name});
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
      engine.run(complete);
    } catch (const in::Refusal&) {
      engine.drop_finished_steps();
      throw;
    }
    const std::vector<in::Failure> failures = engine.log.take_failures();
    engine.drop_finished_steps();
    if (!failures.empty())
      throw CheckFailed(failures[0].kind, fmt::format("{}: {}", failures[0].at, failures[0].message));
  }

  /// Steps that are not ops are read as a scenario's are.
  in::Values lower_written(const in::StepKind& kind, const std::string& op, const in::Values& inputs,
                           const Args& args) {
    if (op == "isend" || op == "irecv" || op == "wait")
      in::refuse("{} needs named tensors, so only a scenario can use it", op);
    in::Names names(engine.lowering);
    std::vector<std::string> operands;
    for (const in::Value& input : inputs) {
      while (names.has(input->name) && names.read(input->name) != input) input->name += "'";
      names.bind(operands.emplace_back(input->name), input);
    }
    const in::Node node =
        parse_object({{"in", in::json_strings(operands)}, {"out", in::json_quote(op)}, {"args", args_json(args)}}, op);
    return kind({node, op, engine, names, meshes, registry});
  }

  const std::unique_ptr<in::Backend> backend = in::make_simulator();
  const in::Node description;
  const in::Meshes meshes;
  const in::Mesh root;
  in::Registry registry;
  in::Engine engine;
  uint64_t tensor_count = 0;
};

struct Tensor::Data {
  std::shared_ptr<Simulator::State> state;
  in::Value value;

  const in::Value& value_in(const Simulator::State& user) const {
    if (&user != state.get()) in::refuse("{} belongs to another simulator", value->name);
    if (!user.engine.lowering.code.world.covers(value->ranks, user.engine.lowering.code.ranks)) {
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
    if (rank < 0 || rank >= state->engine.world.size()) in::refuse("there is no rank {}", rank);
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
    : state_(guarded([&] { return std::make_shared<State>(options); })) {}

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
        options.mesh.empty() ? state.root
                             : state.meshes.chosen_by(parse_object({{"mesh", in::json_quote(options.mesh)}}, "tensor"));
    const in::Spec spec(
        mesh, in::Dims::from(options.shape), in::parse_dtype(options.dtype),
        options.placements.empty() ? in::Placements(mesh.ndim()) : in::parse_placements(options.placements));
    if (options.requires_grad && !is_floating(spec.dtype())) in::refuse("only a floating tensor can have a gradient");
    in::Fill fill{in::Fill::Random{}, in::mix(state.engine.settings.seed, number)};
    if (!options.data.empty()) fill.with = in::to_tensor({options.shape, options.data, options.dtype});
    auto [varies, source] = leaf_source(state.engine.world, spec, std::move(fill));
    const in::Value value = state.engine.lowering.load(spec, varies, std::move(source));
    value->requires_grad = options.requires_grad;
    state.engine.lowering.messages_carry_gradients |= options.requires_grad;
    return in::Values{value};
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
    if (const in::StepKind* kind = in::find_step(op)) {
      if (!rule.empty()) in::refuse("{} takes no rule", op);
      return state.lower_written(*kind, op, operands, args);
    }
    const in::Op& found = *state.registry.get(op);
    const in::Args bound = found.bind(in::to_args(args), static_cast<int>(operands.size()));
    const std::optional<in::Rule> forced = rule.empty() ? std::nullopt : std::optional(in::parse_rule(rule));
    return state.engine.lowering.call(found, operands, bound, forced ? &*forced : nullptr);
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
    return in::Values{state.engine.lowering.from_local(local.data_->value_in(state), state.root,
                                                       in::parse_placements(placements), {}, {})};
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
    in::Values found = state.engine.lowering.backward(loss.data_->value_in(state), values);
    state.engine.lowering.clear_tape();
    return found;
  });
  return wrap(gradients);
}

void Simulator::on_ranks(const std::vector<int>& ranks, const std::function<void()>& body) {
  in::Code& code = state_->engine.lowering.code;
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
  for (const in::Warning& warning : state_->engine.log.warnings)
    warnings.push_back(warning.kind + ": " + warning.message);
  return warnings;
}

void Simulator::register_kernel(Kernel kernel) {
  guarded([&] { state_->registry.add(in::to_op(std::move(kernel))); });
}

std::vector<RuleVerdict> Simulator::check_rules(const std::string& op, const std::vector<std::string>& inputs,
                                                const std::vector<std::string>& claims, const Args& args) const {
  return guarded([&] {
    in::EntryOverrides overrides{inputs};
    for (const auto& [name, arg] : args) overrides.args.push_back(name + "=" + in::to_json(arg));
    in::JsonMembers entry;
    for (const auto& [key, node] : in::Node::parse(default_entry_json(state_->registry, op, overrides), op).members()) {
      entry.emplace_back(key, node.dump());
    }
    if (!claims.empty()) entry.emplace_back("claims", in::json_strings(claims));
    const in::RuleOutcome outcome =
        check_rule_entry(*load_rule_entry(parse_object(entry, op), state_->registry), {state_->engine.settings.seed});
    std::vector<RuleVerdict> verdicts;
    for (const in::RuleVerdict& found : outcome.verdicts) {
      const auto failure = std::ranges::find(outcome.failures, found.rule, &in::Failure::at);
      verdicts.push_back(
          {found.rule, found.verdict, found.trials, failure != outcome.failures.end() ? failure->message : ""});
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
