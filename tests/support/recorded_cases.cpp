#include "tests/support/recorded_cases.hpp"

#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "core/ops/registry.hpp"
#include "core/tensor/math.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {

Args RecordedCase::args() const { return op->bind(read_args(node), static_cast<int>(inputs.size())); }

std::string RecordedCase::label() const {
  std::string text = fmt::format("line {}: {}({})", node.source().line, op->name, to_string(read_args(node)));
  for (const Tensor& input : inputs) text += " " + describe(input);
  return text;
}

Tensor read_values(const Node& values, const Dims& shape, DType dtype) {
  std::vector<Scalar> numbers;
  for (const Node& value : values.items()) numbers.push_back(value.as_scalar());
  return Tensor::of(shape, dtype, numbers);
}

Tensor read_tensor(const Node& node) {
  const std::vector<Node> parts = node.items();
  return read_values(parts[2], read_shape(parts[1]), read_dtype(parts[0]));
}

const std::vector<RecordedCase>& recorded_cases() {
  static const std::vector<RecordedCase> cases = [] {
    std::stringstream text;
    text << std::ifstream(SHARDSIM_SOURCE_DIR "/tests/core/ops/pytorch_cases.json").rdbuf();
    const Node file = Node::parse(text.str(), "pytorch_cases.json");
    Tensors tensors;
    for (const Node& tensor : file.at("tensors").items()) tensors.push_back(read_tensor(tensor));
    std::vector<RecordedCase> all;
    for (const Node& node : file.at("cases").items()) {
      RecordedCase& added = all.emplace_back(RecordedCase{node, Registry().get(node.at("op").as_string()), {}});
      for (const Node& index : node.at("in").items()) added.inputs.push_back(tensors.at(index.as_integer()));
    }
    return all;
  }();
  return cases;
}

void require_close(std::string_view what, const Tensor& actual, const Tensor& expected, double tolerance) {
  if (describe(actual) != describe(expected)) {
    throw std::logic_error(fmt::format("{} is {}, not {}", what, describe(actual), describe(expected)));
  }
  for (int64_t i = 0; i < actual.numel() && !actual.is_abstract(); ++i) {
    const double a = actual.at(i).real();
    const double b = expected.at(i).real();
    if (actual.at(i) == expected.at(i) || (std::isnan(a) && std::isnan(b))) continue;
    if (is_floating(actual.dtype()) && std::isfinite(b) && std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b)))
      continue;
    throw std::logic_error(fmt::format("{}[{}] is {}, not {}", what, i, a, b));
  }
}

double tolerance_of(const Tensors& inputs, const Tensor& result) {
  double coarsest = epsilon(result.dtype());
  for (const Tensor& input : inputs) coarsest = std::max(coarsest, epsilon(input.dtype()));
  if (coarsest < epsilon(DType::Float32)) return 1e-9;
  return std::max(1e-5, 3 * coarsest);
}

std::string faults(const std::function<void(const RecordedCase&)>& check) {
  std::string lines;
  for (const RecordedCase& c : recorded_cases()) {
    try {
      if (c.node.find("out")) check(c);
    } catch (const std::exception& error) {
      lines += fmt::format("{}: {}\n", c.label(), error.what());
    }
  }
  return lines;
}

}  // namespace shardsim::internal
