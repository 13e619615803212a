// Replays what tools/op_cases.py recorded of PyTorch.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/rule_entry.hpp"
#include "sim/judges/rules/rule_check.hpp"
#include "tests/support/as_if_sharded.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/recorded_cases.hpp"

namespace shardsim::internal {
namespace {

Tensor output_grad(const Tensor& output) {
  std::vector<Scalar> values(output.numel());
  for (size_t i = 0; i < values.size(); ++i) values[i] = (static_cast<double>(i % 5) - 1.5) / 2;
  return to_device(Tensor::of(output.shape(), output.dtype(), values), output.device());
}

Tensors gradients(const RecordedCase& c, const Tensors& inputs, const Tensors& outputs) {
  Tensors flowing;
  for (const Tensor& output : outputs) flowing.push_back(is_floating(output.dtype()) ? output_grad(output) : Tensor());
  std::vector<bool> wanted;
  for (const Node& grad : c.node.at("grads").items()) wanted.push_back(!grad.is_null());
  return c.op->gradient({inputs, outputs, flowing, c.args(), wanted});
}

/// The outputs, and then the gradients that the case records.
Tensors results(const RecordedCase& c, const Tensors& inputs) {
  Tensors all = c.op->forward(inputs, c.args());
  if (!c.node.find("grads")) return all;
  for (const Tensor& grad : gradients(c, inputs, all)) {
    if (grad.defined()) all.push_back(grad);
  }
  return all;
}

Tensors recorded_results(const RecordedCase& c) {
  Tensors all;
  for (const Node& output : c.node.at("out").items()) all.push_back(read_tensor(output));
  if (const std::optional<Node> grads = c.node.find("grads")) {
    const std::vector<Node> items = grads->items();
    for (size_t i = 0; i < items.size(); ++i) {
      if (!items[i].is_null()) all.push_back(read_values(items[i], c.inputs[i].shape(), c.inputs[i].dtype()));
    }
  }
  return all;
}

void require_all_close(const RecordedCase& c, const Tensors& actual, const Tensors& expected, int64_t row = 0) {
  if (actual.size() != expected.size())
    throw std::logic_error(fmt::format("{} results, not {}", actual.size(), expected.size()));
  for (size_t i = 0; i < actual.size(); ++i) {
    require_close(fmt::format("result {}", i), actual[i].rows(row), expected[i], tolerance_of(c.inputs, expected[0]));
  }
}

bool is_refused(const RecordedCase& c) {
  try {
    c.op->forward(c.inputs, c.args());
    return false;
  } catch (const Refusal&) {
    return true;
  }
}

/// A batch of other data that is as valid, and then `x`, with its dimensions stored in reverse order.
Tensor awkward_batch(const Tensor& x) {
  Dims reversed;
  Dims order;
  for (int d = x.ndim() - 1; d >= 0; --d) {
    reversed.push_back(x.shape()[d]);
    order.push_back(d);
  }
  Tensor batch = permute(Tensor::empty(reversed, x.dtype(), serial_host(), 2), order);
  copy_into(batch.rows(0), x.ndim() > 0 ? flip(x, 0) : x);
  copy_into(batch.rows(1), x);
  return batch;
}

/// An operand as the validator takes it. An index keeps to the range of its recorded values.
std::string rule_operand(const Tensor& x, bool bounded) {
  std::string text = fmt::format(R"({{"shape": {}, "dtype": "{}")", to_string(x.shape()), name_of(x.dtype()));
  if (!bounded || is_floating(x.dtype()) || x.dtype() == DType::Bool) return text + "}";
  const Tensor flat = reshape(x, {x.numel()});
  const int64_t largest = fold_dim(Fold::Max, flat, 0).at(0).integer();
  return text + fmt::format(R"(, "range": [{}, {}]}})", fold_dim(Fold::Min, flat, 0).at(0).integer(), largest + 1);
}

/// Has the validator judge the rules that the op gives for this call, on 2 and 3 ranks.
void validate_rules(const RecordedCase& c) {
  const bool plain =
      std::ranges::all_of(c.inputs, [](const Tensor& x) { return x.numel() > 0 && !is_half(x.dtype()); });
  if (!plain || !c.op->rules) return;
  std::vector<std::string> claims;
  for (const AxisRule& rule : c.op->rules({c.inputs, c.op->forward(c.inputs, c.args()), c.args()})) {
    Rule claim;
    for (const Placement& input : rule.inputs) claim.inputs.push_back({input});
    for (const Placement& output : rule.outputs) claim.outputs.push_back({output});
    if (rule.needs == Condition::Always) claims.push_back('"' + to_string(claim) + '"');
  }
  if (claims.empty()) return;
  std::vector<std::string> operands;
  for (const Tensor& input : c.inputs) operands.push_back(rule_operand(input, !operands.empty() && !c.op->pointwise));
  const std::optional<Node> args = c.node.find("args");
  const std::string entry =
      fmt::format(R"({{"op": "{}", "args": {}, "inputs": [{}], "world_sizes": [2, 3], "claims": [{}]}})", c.op->name,
                  args ? args->dump() : "{}", fmt::join(operands, ", "), fmt::join(claims, ", "));
  const RuleOutcome outcome = RuleCheck(read_rule_entry(Node::parse(entry, "entry"), Registry())).run({});
  std::string broken;
  for (const RuleVerdict& verdict : outcome.verdicts) {
    if (verdict.verdict != "always") broken += fmt::format(" [{}] is {};", verdict.rule, verdict.verdict);
  }
  if (!broken.empty()) throw std::logic_error(broken);
}

}  // namespace

TEST_CASE("Ops give PyTorch's results and gradients", "[ops]") {
  CHECK(faults([](const RecordedCase& c) { require_all_close(c, results(c, c.inputs), recorded_results(c)); }) == "");
}

TEST_CASE("Decompositions give PyTorch's results", "[ops]") {
  CHECK(faults([](const RecordedCase& c) {
          AsIfSharded composer(c.inputs);
          const auto outputs =
              c.op->decompose ? c.op->decompose(composer, composer.tape.inputs(), c.args()) : std::nullopt;
          if (!outputs) return;
          Tensors wanted = recorded_results(c);
          wanted.resize(c.node.at("out").items().size());
          require_all_close(c, composer.tape.tensors(*outputs), wanted);
        }) == "");
}

TEST_CASE("Ops refuse what PyTorch refuses", "[ops]") {
  std::string accepted;
  for (const RecordedCase& c : recorded_cases()) {
    if (!c.node.find("out") && !is_refused(c)) accepted += c.label() + "\n";
  }
  CHECK(accepted == "");
}

TEST_CASE("Abstract operands give the shapes and dtypes of real ones", "[ops]") {
  CHECK(faults([](const RecordedCase& c) {
          Tensors outlines;
          for (const Tensor& input : c.inputs) outlines.push_back(to_device(input, nullptr));
          require_all_close(c, results(c, outlines), results(c, c.inputs));
        }) == "");
}

TEST_CASE("A strided batch in any operand gives the results of plain calls", "[ops]") {
  const std::string found = faults([](const RecordedCase& c) {
    for (size_t i = 0; i < c.inputs.size(); ++i) {
      Tensors inputs = c.inputs;
      inputs[i] = awkward_batch(inputs[i]);
      require_all_close(c, results(c, inputs), results(c, c.inputs), 1);
    }
  });
  CHECK(found == "");
}

TEST_CASE("The unconditional rules of every recorded call hold", "[ops][rules]") {
  CHECK(faults(validate_rules) == "");
}

TEST_CASE("Every op has a recorded result", "[ops]") {
  std::set<std::string> covered;
  for (const RecordedCase& c : recorded_cases()) {
    if (c.node.find("out")) covered.insert(c.op->name);
  }
  CHECK(std::vector(covered.begin(), covered.end()) == Registry().names());
}

}  // namespace shardsim::internal
