#include "core/lower/candidates.hpp"

#include <map>

#include "core/lower/propagation.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/other_calls.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

using rules::RuleProblem;

/// The usual call of every op, and those whose arguments or shapes bring other rules.
std::vector<RuleProblem> calls() {
  const Registry registry;
  std::vector<RuleProblem> problems;
  const auto add = [&](const std::string& op, const EntryOverrides& overrides) {
    problems.push_back(usual_entry(op, overrides).problem);
  };
  for (const std::string& op : registry.names()) add(op, {});
  for (const auto& [op, overrides] : other_calls()) add(op, overrides);
  for (const char* op : {"sum", "mean", "prod", "amax", "amin", "max", "argmin", "any", "var", "linalg_vector_norm"}) {
    add(op, {.args = {"dim=0"}});
  }
  for (const char* order : {"ord=0", "ord=1", "ord=3", "ord=inf", "ord=-inf"})
    add("linalg_vector_norm", {.args = {order}});
  for (const char* op : {"mse_loss", "nll_loss", "cross_entropy"}) {
    for (const char* reduction : {"reduction=sum", "reduction=none"}) add(op, {.args = {reduction}});
  }
  for (const char* op : {"add", "mul", "div", "maximum"}) {
    add(op, {.inputs = {"m,1", "n"}});
    add(op, {.args = {"other=-2.0"}});
  }
  add("view", {.inputs = {"b,m,n"}, .args = {"size=[2,-1]"}});
  add("scaled_dot_product_attention", {.args = {"is_causal=true"}});
  return problems;
}

RuleProblem at_size(RuleProblem problem, int64_t size, const Dims& mesh_shape) {
  const auto fix = [&](rules::Size& one) { one = {one.is_named() ? size : one.number}; };
  for (rules::RuleInput& input : problem.inputs) {
    std::ranges::for_each(input.shape, fix);
    if (input.range) fix(input.range->high);
  }
  problem.size_names.clear();
  problem.meshes = {mesh_shape};
  return problem;
}

/// `problem` has fixed sizes. Its first operand starts as `start` on the first mesh dimension.
PlacedCall placed_call(const RuleProblem& problem, const Placement& start) {
  const Mesh mesh(problem.meshes[0]);
  PlacedCall call{problem.op.get(), problem.args};
  for (const rules::RuleInput& input : problem.inputs) {
    Dims shape;
    for (const rules::Size& size : input.shape) shape.push_back(size.number);
    Placements placements(mesh.ndim());
    if (call.inputs.empty()) placements[0] = start;
    call.inputs.emplace_back(mesh, shape, input.dtype, placements);
  }
  return call;
}

Tensors outputs_of(const PlacedCall& call) { return call.op->forward(abstract_inputs(call), call.args); }

/// By spelling. Some rules are offered only to an operand that is already strided or pending.
std::map<std::string, Rule> offered_rules(const RuleProblem& problem) {
  std::vector<Placement> starts{Placement::replicate()};
  for (int dim = 0; dim < std::ssize(problem.inputs[0].shape); ++dim) starts.push_back(Placement::shard(dim, 2));
  if (is_floating(problem.inputs[0].dtype)) {
    for (const Reduction kind : rules::discovered_partials) starts.push_back(Placement::partial(kind));
    starts.push_back(Placement::norm(2));
  }
  std::map<std::string, Rule> offered;
  for (const Placement& start : starts) {
    const PlacedCall call = placed_call(problem, start);
    for_each_rule(call, outputs_of(call), [&](const Rule& rule) {
      offered.emplace(to_string(rule), rule);
      return true;
    });
  }
  return offered;
}

RuleProblem as_ranks_run_it(RuleProblem problem) {
  if (!problem.op->only_reshapes) return problem;
  const Dims shape = outputs_of(placed_call(problem, {}))[0].shape();
  problem.op = Registry().get("reshape");
  problem.args = local_args(*problem.op, {}, shape);
  return problem;
}

/// Validates about `most` rules of each call, evenly spaced, and gives a line for each that is broken.
std::string broken_rules(int64_t size, const Dims& mesh_shape, size_t most) {
  std::string broken;
  for (const RuleProblem& call : calls()) {
    const RuleProblem problem = at_size(call, size, mesh_shape);
    const rules::Validator validator(as_ranks_run_it(problem));
    const std::map<std::string, Rule> offered = offered_rules(problem);
    std::vector<Rule> sample;
    size_t index = 0;
    for (const auto& [spelling, rule] : offered) {
      if (index++ % (offered.size() / most + 1) == 0) sample.push_back(validator.checked(rule));
    }
    const std::vector<rules::Decision> decisions = validator.decide(sample, 0);
    for (size_t i = 0; i < sample.size(); ++i) {
      if (!decisions[i].holds(Condition::Always)) broken += call.call() + ": " + to_string(sample[i]) + "\n";
    }
  }
  return broken;
}

}  // namespace

TEST_CASE("Every rule that propagation offers holds on even, uneven and empty shards", "[lower][rules]") {
  const int64_t size = GENERATE(6, 8, 2);
  CAPTURE(size);
  CHECK(broken_rules(size, {3}, SIZE_MAX) == "");
}

TEST_CASE("Rules that propagation combines over two mesh dimensions hold", "[lower][rules]") {
  const int64_t size = GENERATE(4, 6, 2);
  CAPTURE(size);
  CHECK(broken_rules(size, {2, 2}, 12) == "");
}

}  // namespace shardsim::internal
