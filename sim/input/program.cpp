#include "sim/input/program.hpp"

#include <cmath>
#include <set>

#include "core/ops/composition.hpp"
#include "sim/input/blocks.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/tensors.hpp"

namespace shardsim::internal {
namespace {

Links read_links(const Node& scenario, const Meshes& meshes) {
  Links links;
  if (!scenario.find("links")) return links;
  for (const auto& [name, node] : scenario.at("links").members()) {
    meshes.dims_named({name}, meshes.root(node), node);
    node.allow_keys({"latency", "bandwidth"});
    const Link link{node.at("latency").as_scalar().real(), node.at("bandwidth").as_scalar().real()};
    if (!std::isfinite(link.latency_seconds) || link.latency_seconds < 0 || !(link.bytes_per_second >= 1)) {
      node.fail("expected a latency of 0 or more seconds, and a bandwidth of 1 or more bytes a second");
    }
    links[name] = link;
  }
  return links;
}

StatedTolerance read_tolerance(const Node& tolerance) {
  tolerance.allow_keys({"rtol", "atol"});
  StatedTolerance stated;
  for (const auto& [key, node] : tolerance.members()) {
    const double value = node.as_scalar().real();
    if (!std::isfinite(value) || value < 0) node.fail("expected a finite number that is not negative");
    (key == "rtol" ? stated.relative : stated.absolute) = value;
  }
  return stated;
}

int64_t calls_of(const Op& op) {
  if (!op.composition) return 1;
  int64_t calls = 0;
  for (const Composition::Call& call : op.composition->calls) calls += calls_of(*call.op);
  return std::max<int64_t>(calls, 1);
}

int64_t calls_of(const Step& step) {
  if (const auto* call = std::get_if<operation::Call>(&step.operation)) return calls_of(*call->op);
  const auto* each = std::get_if<operation::ForEach>(&step.operation);
  return each != nullptr ? std::ssize(each->calls) * calls_of(*each->calls[0].op) : 1;
}

/// A user's op counts as its calls, and a `_foreach` once for each element.
void check_length(const Program& program, const Origin& iterations) {
  int64_t calls = 0;
  for (const Occurrence& occurrence : program.order) {
    const Step& step = program.steps[occurrence.step];
    calls += calls_of(step);
    if (program.iterations * calls <= most_steps) continue;
    (calls > most_steps ? step.origin : iterations)
        .fail(fmt::format("the program would take more than the limit of {} steps, with the calls inside them",
                          most_steps));
  }
  if (program.iterations > 1 && program.iterations * std::ssize(program.tensors) > most_steps) {
    iterations.fail(
        fmt::format("each iteration renews every tensor, which is past the limit of {} in all", most_steps));
  }
}

/// A tensor that a gradient is expected by needs one, whether or not it says so.
void require_expected_gradients(Program& program) {
  std::set<std::string_view> names;
  for (const Step& step : program.steps) {
    for (size_t i = 0; step.expect && i < step.expect->items.size(); ++i) {
      if (const auto& gradient = step.expect->items[i].gradient) names.insert(gradient->by.name);
    }
  }
  for (TensorDeclaration& tensor : program.tensors) {
    if (names.contains(tensor.name) && is_floating(tensor.spec.dtype())) tensor.requires_grad = true;
  }
}

}  // namespace

Program read_program(const Node& scenario, const Meshes& meshes, const Registry& registry) {
  const Mesh& root = meshes.root(scenario);
  const std::optional<Node> tensors = scenario.find("tensors");
  const std::optional<Node> iterations = scenario.find("iterations");
  Program program{.ranks = root.world_size(),
                  .mesh = root,
                  .links = read_links(scenario, meshes),
                  .tensors_origin = tensors.value_or(scenario).origin(),
                  .steps_origin = scenario.at("steps").origin()};
  if (const std::optional<Node> tolerance = scenario.find("tolerance")) program.tolerance = read_tolerance(*tolerance);
  if (const std::optional<Node> transport = scenario.find("transport")) program.transport = read_transport(*transport);
  if (iterations) program.iterations = static_cast<int>(iterations->as_integer(1, most_steps));
  read_steps(scenario.at("steps"), meshes, registry, program);
  if (tensors) program.tensors = read_tensors(*tensors, meshes);
  require_expected_gradients(program);
  check_length(program, iterations.value_or(scenario).origin());
  return program;
}

}  // namespace shardsim::internal
