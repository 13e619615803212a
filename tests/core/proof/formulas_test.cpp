// Every formula against PyTorch's recorded results, and every built-in rule against its formula.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "core/formula/notation.hpp"
#include "core/ops/derived_rules.hpp"
#include "core/ops/dimensions.hpp"
#include "core/ops/registry.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/proofs/subject.hpp"
#include "tests/support/as_if_sharded.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/formula_evaluation.hpp"
#include "tests/support/recorded_cases.hpp"

namespace shardsim::internal {
namespace {

void require_formula_gives(const Op& op, const Args& args, const Tensors& inputs, const Tensors& wanted) {
  formula::Formula formula;
  write_formula(formula, op, {inputs, wanted, args});
  const Tensors got = evaluate(formula, inputs);
  if (got.size() != wanted.size()) throw std::logic_error(fmt::format("{} results, not {}", got.size(), wanted.size()));
  for (size_t i = 0; i < got.size(); ++i) {
    // The prover tells integer dtypes apart, and takes all floats alike.
    const Tensor rounded =
        is_floating(got[i].dtype()) && is_floating(wanted[i].dtype()) ? cast(got[i], wanted[i].dtype()) : got[i];
    require_close(fmt::format("result {}", i), rounded, wanted[i], tolerance_of(inputs, wanted[0]));
  }
}

void require_recorded_result(const Op& op, const RecordedCase& recorded) {
  Tensors wanted;
  for (const Node& output : recorded.node.at("out").items()) wanted.push_back(read_tensor(output));
  require_formula_gives(op, recorded.args(), recorded.inputs, wanted);
}

/// A formula is of the real numbers. These three kernels do more than theirs with a NaN or an infinity.
bool is_outside_the_reals(const RecordedCase& recorded) {
  const auto has_special = [](const Tensor& x) {
    for (int64_t i = 0; i < x.numel(); ++i) {
      if (std::isnan(x.at(i).real()) || x.at(i).real() == HUGE_VAL) return true;
    }
    return false;
  };
  const std::string& name = recorded.op->name;
  return (name == "softmax" || name == "log_softmax" || name == "addmm") &&
         std::ranges::any_of(recorded.inputs, has_special);
}

/// The call, and those of the internal ops that its decomposition would make of the same operands.
std::vector<BoundCall> with_internal_calls(const RecordedCase& recorded) {
  const std::string& name = recorded.op->name;
  std::vector<BoundCall> calls{{recorded.op.get(), recorded.inputs, recorded.args()}};
  if (recorded.op->decompose && !is_outside_the_reals(recorded)) {
    AsIfSharded composer(recorded.inputs);
    recorded.op->decompose(composer, composer.tape.inputs(), recorded.args());
    calls.insert(calls.end(), composer.internal_calls.begin(), composer.internal_calls.end());
  }
  if ((name == "gather" || name == "index_select" || name == "embedding") && recorded.inputs[0].ndim() > 0) {
    const int dim = name == "embedding" ? 0 : dim_arg(recorded.inputs[0], recorded.args());
    const int64_t rows = recorded.inputs[0].shape()[dim];
    BoundCall& masked = calls.emplace_back(BoundCall{&builtin("_masked_" + name), recorded.inputs, recorded.args()});
    masked.inputs[0] = narrow(masked.inputs[0], dim, rows / 2, rows - rows / 2);
    masked.inputs.push_back(narrow(arange(rows, serial_host()), 0, rows / 2, rows - rows / 2));
    masked.args.set("size", Scalar(rows));
  }
  return calls;
}

/// Adds "op: reason" for each rule that is offered for the call, and that the prover cannot derive.
void prove_offered_rules(const BoundCall& call, std::set<std::string>& unproved, int& proved) {
  rules::RuleProblem problem{.op = {std::shared_ptr<const Op>(), call.op}, .args = call.args};
  for (const Tensor& input : call.inputs) {
    problem.inputs.push_back({{}, input.dtype()});
    for (const int64_t size : input.shape()) problem.inputs.back().shape.push_back({size});
  }
  proof::Prover prover(rules::subject_of(problem));
  for (const AxisRule& offered : call.op->rules({call.inputs, call.op->forward(call.inputs, call.args), call.args})) {
    Rule rule;
    for (const Placement& input : offered.inputs) rule.inputs.push_back({input});
    for (const Placement& output : offered.outputs) rule.outputs.push_back({output});
    if (const std::optional<Condition> needs = prover.prove(rule); needs && *needs <= offered.needs) {
      ++proved;
      continue;
    }
    const std::string text = prover.hindrance(rule, offered.needs).text;
    const bool wraps = text.ends_with("by wrapping round");
    unproved.insert(wraps ? call.op->name + " may wrap"
                          : fmt::format("{}({}) {}: {}", call.op->name, to_string(call.args), to_string(rule), text));
  }
}

}  // namespace

TEST_CASE("Formulas give PyTorch's results", "[proof]") {
  CHECK(faults([](const RecordedCase& recorded) {
          if (!is_outside_the_reals(recorded)) require_recorded_result(*recorded.op, recorded);
        }) == "");
}

TEST_CASE("The formulas of internal ops give their kernels' results", "[proof]") {
  CHECK(faults([](const RecordedCase& recorded) {
          for (const BoundCall& call : with_internal_calls(recorded)) {
            if (call.op == recorded.op.get()) continue;
            require_formula_gives(*call.op, call.args, call.inputs, call.op->forward(call.inputs, call.args));
          }
        }) == "");
}

TEST_CASE("A planted wrong formula is caught by the recorded results", "[proof]") {
  const auto faults_with = [](const std::string& name, const std::function<Exprs(const FormulaCall&)>& wrong) {
    Op planted = builtin(name);
    planted.formula = wrong;
    return faults([&](const RecordedCase& recorded) {
      if (recorded.op->name == name) require_recorded_result(planted, recorded);
    });
  };
  CHECK_THAT(faults_with("mean", builtin("sum").formula), mentions("mean("));
  CHECK_THAT(faults_with("tril", builtin("triu").formula), mentions("tril("));
  CHECK_THAT(faults_with("argmax", builtin("argmin").formula), mentions("argmax("));
  CHECK_THAT(faults_with("roll", [](const FormulaCall& call) { return call.inputs; }), mentions("roll("));
  CHECK_THAT(faults_with("layer_norm", builtin("rms_norm").formula), mentions("layer_norm("));
}

TEST_CASE("Every built-in rule is proved, or has a listed reason", "[proof]") {
  std::set<std::string> unproved;
  int proved = 0;
  CHECK(faults([&](const RecordedCase& recorded) {
          for (const BoundCall& call : with_internal_calls(recorded)) {
            if (call.op->rules) prove_offered_rules(call, unproved, proved);
          }
        }) == "");
  WARN(proved << " built-in rules of recorded calls are proved");
  // docs/proofs.md lists these.
  CHECK(fmt::to_string(fmt::join(unproved, ", ")) ==
        "abs may wrap, cumprod may wrap, cumsum may wrap, einsum may wrap, mul may wrap, prod may wrap, sum may wrap, "
        "to may wrap");
}

}  // namespace shardsim::internal
