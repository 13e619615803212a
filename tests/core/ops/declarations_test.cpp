#include <fmt/format.h>

#include <cmath>

#include "core/ops/composition.hpp"
#include "core/ops/registry.hpp"
#include "core/ops/tape.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "tests/support/as_if_sharded.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

Tensor floats(const Dims& shape) { return Tensor::abstract(shape, DType::Float32); }
Tensor integers(const Dims& shape) { return Tensor::abstract(shape, DType::Int64); }

/// Like "[S(0), R] > [S(0)]", a line each.
std::string rules_of(const std::string& name, const Tensors& inputs, const Args& given = {}) {
  const Op& op = builtin(name);
  const Args args = op.bind(given, static_cast<int>(inputs.size()));
  std::string text;
  for (const AxisRule& rule : op.rules({inputs, op.forward(inputs, args), args})) {
    text += fmt::format("{} > {}{}\n", to_string(rule.inputs), to_string(rule.outputs),
                        rule.needs == Condition::Always ? "" : " if");
  }
  return text;
}

std::string text_of(const Tensors& tensors) {
  std::string text;
  for (const Tensor& x : tensors) {
    text += describe(x);
    for (int64_t i = 0; i < x.numel(); ++i) text += fmt::format(" {:.4g}", x.at(i).real());
  }
  return text;
}

Composition::Call call_of(const std::string& op, std::vector<std::string> inputs, const std::string& output) {
  const Args args = builtin(op).bind({}, static_cast<int>(inputs.size()));
  return {Registry().get(op), std::move(inputs), {output}, args};
}

}  // namespace

TEST_CASE("Rules come from factors and traits", "[ops]") {
  CHECK_THAT(rules_of("mm", {floats({4, 5}), floats({5, 6})}),
             mentions("[S(0), R] > [S(0)]\n[R, S(1)] > [S(1)]\n[S(1), S(0)] > [P(sum)]\n[P(sum), R] > [P(sum)]\n"));
  CHECK_THAT(rules_of("add", {floats({4, 5}), floats({4, 1})}), mentions("[S(1), R] > [S(1)]"));
  CHECK_THAT(rules_of("add", {floats({4})}, {{"other", Scalar(1e-6)}}), !mentions("P(sum)") && mentions("P(avg)"));
  CHECK_THAT(rules_of("add", {integers({4}), integers({4})}), mentions("P(sum)") && !mentions("P(avg)"));
  CHECK_THAT(rules_of("mul", {floats({4})}, {{"other", Scalar(-2)}}), mentions("[P(max)] > [P(min)]"));
  CHECK_THAT(rules_of("mean", {floats({4})}), mentions("[S(0)] > [P(avg)] if"));
  CHECK_THAT(rules_of("amax", {floats({4})}), mentions("[S(0)] > [P(max)] if"));
  CHECK_THAT(rules_of("_amax", {floats({4})}), mentions("[S(0)] > [P(max)]\n"));
  CHECK_THAT(rules_of("_masked_embedding", {floats({9, 2}), integers({3}), integers({9})}, {{"size", Scalar(9)}}),
             mentions("[S(0), R, S(0)] > [P(masked)]"));
  CHECK(rules_of("cross_entropy", {floats({4, 3}), integers({4})}).empty());
}

TEST_CASE("A decomposition gives its op's result", "[ops]") {
  struct Call {
    std::string op;
    Tensors inputs;
    Args args;
  };
  const Tensor x = Tensor::of({2, 3}, DType::Float32, std::vector<Scalar>{1.0, 3.0, 3.0, -4.0, 0.5, -4.0});
  const Tensor index = Tensor::of({2, 1}, DType::Int64, std::vector<Scalar>{1, 0});
  const Tensor heads = reshape(cast(arange(8, serial_host()), DType::Float32), {4, 1, 2});
  const Args rows{{"dim", Scalar(1)}};
  const std::vector<Call> calls{{"mean", {x}, rows},
                                {"amax", {x}, rows},
                                {"max", {x}, rows},
                                {"min", {x}, {}},
                                {"argmin", {x}, rows},
                                {"argmax", {x}, {}},
                                {"softmax", {x}, rows},
                                {"gather", {x, index}, rows},
                                {"embedding", {x, index}, {}},
                                {"index_select", {x, reshape(index, {2})}, rows},
                                {"linalg_vector_norm", {x}, {{"ord", Scalar(HUGE_VAL)}}},
                                {"linalg_vector_norm", {x}, {{"ord", Scalar(-2)}}},
                                {"scaled_dot_product_attention",
                                 {heads, unsqueeze(narrow(x, 1, 0, 2), 1), unsqueeze(x, 1)},
                                 {{"enable_gqa", Scalar(true)}}}};
  for (const Call& call : calls) {
    INFO(call.op);
    const Op& op = builtin(call.op);
    const Args args = op.bind(call.args, static_cast<int>(call.inputs.size()));
    AsIfSharded composer(call.inputs);
    const Composer::Handles outputs =
        op.decompose(composer, composer.tape.inputs(), args).value_or(Composer::Handles());
    CHECK(text_of(composer.tape.tensors(outputs)) == text_of(op.forward(call.inputs, args)));
  }
}

TEST_CASE("A masked lookup gives zeros for the rows that a shard lacks", "[ops]") {
  const Op& op = builtin("_masked_embedding");
  const Args args = op.bind({{"size", Scalar(6)}}, 3);
  const Tensor table = Tensor::of({2, 1}, DType::Float32, std::vector<Scalar>{10.0, 40.0});
  const Tensor index = Tensor::of({3}, DType::Int64, std::vector<Scalar>{4, 0, 4});
  const Tensor held = Tensor::of({2}, DType::Int64, std::vector<Scalar>{1, 4});
  const Tensors inputs{table, index, held};
  const Tensors outputs = op.forward(inputs, args);
  CHECK(text_of(outputs) == "float32 [3, 1] 40 0 40");
  const Tensors ones{full({3, 1}, 1, DType::Float32, serial_host())};
  CHECK(text_of({op.gradient({inputs, outputs, ones, args, {true, false, false}})[0]}) == "float32 [2, 1] 0 2");
  CHECK(text_of(op.forward(Tensors{narrow(table, 0, 0, 0), index, narrow(held, 0, 0, 0)}, args)) ==
        "float32 [3, 1] 0 0 0");
  CHECK_THROWS_WITH(op.forward(Tensors{table, index * 2, held}, args), mentions("index 8 is out of range"));
}

TEST_CASE("Binding resolves aliases, fills defaults and names what is wrong", "[ops]") {
  const Op& sum = builtin("sum");
  CHECK(to_string(sum.bind({{"dim", Scalar(0)}}, 1)) == "dim=[0], keepdim=false");
  CHECK(to_string(builtin("view").bind({{"shape", Integers{2, 3}}}, 1)) == "size=[2, 3]");
  CHECK_THROWS_WITH(sum.bind({{"keepdims", Scalar(true)}}, 1), mentions("did you mean \"keepdim\""));
  CHECK_THROWS_WITH(sum.bind({{"dim", Scalar(0.5)}}, 1), mentions("a list of integers"));
  CHECK_THROWS_WITH(sum.bind({}, 2), mentions("takes 1 operand"));
  CHECK_THROWS_WITH(builtin("softmax").bind({}, 1), mentions("needs the argument \"dim\""));
  CHECK_FALSE(Args{{"other", Scalar(1)}} == Args{{"other", Scalar(1.0)}});
  CHECK(Args{{"other", Scalar(std::nan(""))}} == Args{{"other", Scalar(-std::nan(""))}});
}

TEST_CASE("The registry reads PyTorch's spellings and hides internal ops", "[ops]") {
  const Registry registry;
  for (const char* name : {"aten.mm.default", "aten::mm", "torch.mm", "torch.ops.aten.mm"})
    CHECK(registry.get(name)->name == "mm");
  CHECK(registry.find("_amax") == nullptr);
  CHECK_THROWS_WITH(registry.get("sofmax"), mentions("did you mean \"softmax\""));
  CHECK_THROWS_WITH(registry.get("rleu"), mentions("did you mean \"relu\""));
  for (const char* far : {"unfold", "cholesky", "q"}) CHECK_THROWS_WITH(registry.get(far), mentions("is near it"));
}

TEST_CASE("An in-place spelling means the plain op", "[ops]") {
  const Registry registry;
  for (const std::string& name : registry.names()) {
    CHECK(registry.get(name + "_")->name == name);
    CHECK(registry.get(fmt::format("aten.{}_.default", name))->name == name);
  }
  CHECK(registry.find("clamp__") == nullptr);
}

TEST_CASE("A user's op hides a built-in one only if that is newer than the first release", "[ops]") {
  const auto called = [](const std::string& name) {
    return compose({name, {"x"}, {"y"}, {call_of("neg", {"x"}, "y")}});
  };
  Registry registry;
  for (const char* name : {"outer", "relu_"}) {
    registry.add(called(name));
    CHECK(registry.get(name)->composition != nullptr);
    CHECK(std::ranges::count(registry.names(), name) == 1);
  }
  for (const char* name : {"outer", "mm", "aten.relu"})
    CHECK_THROWS_WITH(registry.add(called(name)), mentions("already"));
}

TEST_CASE("A composed op runs and differentiates its calls", "[ops]") {
  const auto op = compose({"cube", {"x"}, {"y"}, {call_of("mul", {"x", "x"}, "y"), call_of("mul", {"y", "x"}, "y")}});
  const Tensors inputs{full({1}, 2, DType::Float32, serial_host())};
  const Tensors outputs = op->forward(inputs, {});
  CHECK(text_of(outputs) == "float32 [1] 8");
  CHECK(text_of(op->gradient({inputs, outputs, inputs, {}, {true}})) == "float32 [1] 24");
  CHECK_THROWS_WITH(compose({"early", {"x"}, {"y"}, {call_of("neg", {"y"}, "y")}}), mentions("before it is assigned"));
  const auto double_up = [&] {
    for (auto last = op;;)
      last = compose({"twice", {"x"}, {"x"}, {{last, {"x"}, {"x"}, {}}, {last, {"x"}, {"x"}, {}}}});
  };
  CHECK_THROWS_WITH(double_up(), mentions("past the limit"));
}

}  // namespace shardsim::internal
