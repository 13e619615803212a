// shardsim._core: JSON text in and out, and tensors as (dtype, shape, bytes). The package gives them their types.
#include "tools/python/bindings.hpp"

#include <cstring>

#include "core/tensor/host_device.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/recorded_calls.hpp"
#include "sim/input/rule_entry.hpp"
#include "sim/input/tensors.hpp"
#include "sim/input/user_ops.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/report/formats.hpp"
#include "sim/run/checked_run.hpp"
#include "sim/run/run_program.hpp"
#include "sim/run/runner.hpp"
#include "sim/runtime/backends.hpp"
#include "sim/runtime/simulator.hpp"

namespace shardsim::internal {
namespace {

/// The op that `entry` names, run by `kernel`. Its arguments only tell the validator which values and sizes matter.
std::shared_ptr<const Op> python_op(const Node& entry, const nb::callable& kernel) {
  const auto operands = static_cast<int>(entry.at("inputs").items().size());
  auto op = std::make_shared<Op>(Op{entry.at("op").as_string(), {"input"}});
  op->least_operands = op->most_operands = operands;
  const Args args = read_args(entry);
  for (const auto& [name, value] : args.entries()) {
    op->params.push_back({name, std::holds_alternative<Integers>(value) ? Param::Type::Integers : Param::Type::Number});
  }
  op->forward = [&kernel](Operands inputs, const Args&) {
    nb::list given;
    for (const Tensor& input : inputs) given.append(to_python(input));
    const nb::object answer = kernel(given);
    if (nb::isinstance<nb::str>(answer)) throw Refusal(nb::cast<std::string>(answer));
    Tensors outputs;
    for (const auto& [dtype, buffer] : nb::cast<std::vector<std::pair<std::string, Buffer>>>(answer)) {
      outputs.push_back(from_python(dtype, buffer));
    }
    return outputs;
  };
  return op;
}

/// Leaves out the calls that no built-in op takes.
std::vector<rules::InnerCall> inner_calls_of(const nb::object& list_calls, Operands inputs) {
  using Arrays = std::vector<std::pair<std::string, Buffer>>;
  nb::list given;
  for (const Tensor& input : inputs) given.append(to_python(input));
  std::vector<rules::InnerCall> calls;
  for (const auto& [name, operands, args] :
       nb::cast<std::vector<std::tuple<std::string, Arrays, std::string>>>(list_calls(given))) {
    try {
      rules::InnerCall call{Registry().get(name)};
      for (const auto& [dtype, buffer] : operands) call.operands.push_back(from_python(dtype, buffer));
      call.args = call.op->bind(read_args(Node::parse(args, name)), static_cast<int>(operands.size()));
      calls.push_back(std::move(call));
    } catch (const Refusal&) {
      continue;
    }
  }
  return calls;
}

/// `written` is a scenario whose op "written" is believed to do what the kernel does.
void read_written_form(const std::string& written, rules::RuleProblem& problem) {
  try {
    const std::shared_ptr<const Op> op = read_ops(Node::parse(written, "callable")).get("written");
    op->bind({}, static_cast<int>(problem.inputs.size()));
    problem.written_as = op;
  } catch (const std::runtime_error& error) {
    problem.not_written_because = fmt::format("the callable cannot be written in shardsim's ops: {}", error.what());
  }
}

std::string check_kernel(const std::string& entry_json, const nb::callable& kernel, uint64_t seed,
                         const nb::object& list_calls, bool sums, const std::string& written,
                         const std::string& not_written_because, bool require_proof) {
  const Node entry = Node::parse(entry_json, "rules");
  Registry registry;
  registry.add(python_op(entry, kernel));
  RuleEntry question = read_rule_entry(entry, registry);
  question.problem.accepts_abstract = false;
  if (!list_calls.is_none()) {
    question.problem.inner_calls = [&](Operands inputs) { return inner_calls_of(list_calls, inputs); };
    question.problem.kernel_sums = sums;
  }
  question.problem.not_written_because = not_written_because;
  if (!written.empty()) read_written_form(written, question.problem);
  RuleOutcome outcome = RuleCheck(std::move(question)).run({.seed = seed, .require_proof = require_proof});
  return json_report({"sim",
                      seed,
                      {{.failures = std::move(outcome.failures),
                        .warnings = std::move(outcome.warnings),
                        .rules = std::move(outcome.verdicts)}}});
}

nb::list tensors_of(const std::string& scenario_json) {
  const Node scenario = Node::parse(scenario_json, "counterexample");
  const Meshes meshes(scenario);
  HostBackend backend(serial_host());
  const Mesh& mesh = meshes.root(scenario);
  CheckedRun checked(mesh.world_size(), mesh, backend, {});
  nb::list tensors;
  for (const TensorDeclaration& tensor : read_tensors(scenario.at("tensors"), meshes)) {
    checked.begin_step({tensor.name});
    const Value value = checked.load(tensor, 0);
    checked.run(true);
    const Shards shards = checked.engine().shards_of(value->local);
    nb::list by_rank;
    for (int rank = 0; rank < mesh.world_size(); ++rank) by_rank.append(to_python(shards.on(rank)));
    tensors.append(nb::make_tuple(to_python(assemble(value->spec(), shards, 0).value), by_rank));
  }
  return tensors;
}

std::string check_order_of(const std::string& trace_json, const std::optional<std::string>& transport) {
  Program program = read_recorded_calls(Node::parse(trace_json, "trace"));
  if (transport) program.transport = read_transport(Node::of(*transport, "transport"));
  return json_report({"sim", 0, {run_program(program, *make_simulator(), {.shapes_only = true})}});
}

nb::dict dtypes() {
  nb::dict names;
  for (const DTypeFacts& facts : dtype_table) {
    names[std::string(name_of(facts.dtype)).c_str()] = std::string(facts.safetensors_name);
  }
  return names;
}

nb::dict op_params() {
  const Registry registry;
  nb::dict ops;
  for (const std::string& name : registry.names()) {
    std::vector<std::string> names;
    for (const Param& param : registry.get(name)->params) {
      names.push_back(param.name);
      names.insert(names.end(), param.aliases.begin(), param.aliases.end());
    }
    ops[name.c_str()] = names;
  }
  return ops;
}

std::pair<std::string, std::string> run(const std::string& path, const std::optional<std::string>& text,
                                        const std::string& filter, uint64_t seed, bool shapes_only,
                                        bool counterexamples, bool strict, bool require_proof,
                                        const std::string& backend_module) {
  const nb::gil_scoped_release others_may_run;
  const std::unique_ptr<Backend> backend = backend_module.empty() ? make_simulator() : open_module(backend_module, {});
  Inputs inputs = text ? Inputs{scenarios_in(Node::parse(*text, path))} : read_inputs({path});
  const Report report =
      run_scenarios(std::move(inputs), filter, *backend,
                    {.run = {.seed = seed, .shapes_only = shapes_only, .require_proof = require_proof},
                     .all_counterexamples = counterexamples,
                     .strict = strict});
  return {json_report(report), text_report(report, {.has_files = !text})};
}

}  // namespace

nb::tuple to_python(const Tensor& tensor) {
  const Tensor packed = contiguous(tensor);
  const auto bytes = static_cast<size_t>(packed.numel()) * size_of(packed.dtype());
  return nb::make_tuple(std::string(name_of(packed.dtype())), std::vector(packed.shape().begin(), packed.shape().end()),
                        nb::bytearray(packed.bytes(), bytes));
}

Tensor from_python(const std::string& dtype, const Buffer& buffer) {
  Dims shape;
  for (size_t dim = 0; dim < buffer.ndim(); ++dim) shape.push_back(static_cast<int64_t>(buffer.shape(dim)));
  Tensor tensor = Tensor::empty(shape, parse_dtype(dtype), serial_host());
  if (static_cast<int>(buffer.itemsize()) != size_of(tensor.dtype()))
    throw nb::type_error("the buffer is of another dtype");
  if (buffer.size() > 0) std::memcpy(tensor.bytes(), buffer.data(), buffer.nbytes());
  return tensor;
}

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  const nb::exception<BackendError> backend_error(module, "BackendError", PyExc_RuntimeError);
  nb::register_exception_translator(
      [](const std::exception_ptr& error, void* type) {
        try {
          std::rethrow_exception(error);
        } catch (const Refusal& refusal) {
          PyErr_SetString(static_cast<PyObject*>(type), refusal.what());
        }
      },
      input_error.ptr());
  module.def("run", run, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("check_kernel", check_kernel, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg());
  module.def("check_order", check_order_of, nb::arg(), nb::arg().none());
  module.def("dtypes", dtypes);
  module.def("op_params", op_params);
  module.def("tensors_of", tensors_of);
  bind_results(module);
  bind_training(module);
  bind_network(module);
}

}  // namespace shardsim::internal
