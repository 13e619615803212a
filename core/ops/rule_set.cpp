#include "core/ops/rule_set.hpp"

#include <algorithm>

namespace shardsim::internal {
namespace {

bool includes(OperandSet set, size_t operand) { return ((set >> operand) & 1U) != 0; }

/// A tensor, and a letter for each of its dimensions.
struct Labelled {
  const Tensor* tensor;
  std::string letters;
};

Labelled labelled(const Tensor& tensor, std::string_view last) {
  std::string letters(last);
  for (char leading = 'Z'; std::ssize(letters) < tensor.ndim(); --leading) letters.insert(letters.begin(), leading);
  return {&tensor, letters.substr(letters.size() - static_cast<size_t>(tensor.ndim()))};
}

/// Each tensor's placement when `factor` is sharded; nothing if its sizes disagree.
std::optional<Placements> sharding(const std::vector<Labelled>& tensors, char factor) {
  int64_t size = 1;
  for (const auto& [tensor, letters] : tensors) {
    const size_t dim = letters.find(factor);
    const int64_t own = dim == std::string::npos ? 1 : tensor->shape()[static_cast<int>(dim)];
    if (own != 1 && size != 1 && own != size) return std::nullopt;
    if (own != 1) size = own;
  }
  Placements placements;
  for (const auto& [tensor, letters] : tensors) {
    const size_t dim = letters.find(factor);
    const bool split = dim != std::string::npos && tensor->shape()[static_cast<int>(dim)] == size;
    placements.push_back(split ? Placement::shard(static_cast<int>(dim)) : Placement::replicate());
  }
  return placements;
}

bool stays_exact(Reduction reduction, DType from, DType to) {
  const bool wraps = !is_floating(from) && !is_floating(to) && to != DType::Bool && promote(from, to) != to;
  if (reduction == Reduction::Max || reduction == Reduction::Min) return !wraps;
  if (is_small_integer(from) && from != to) return false;
  if (from == DType::Bool || to == DType::Bool || is_floating(from) != is_floating(to)) return false;
  return is_floating(from) || reduction == Reduction::Sum || reduction == Reduction::Product;
}

}  // namespace

std::string factors(int ndim, const Dims& whole) {
  std::string letters;
  for (int d = 0; d < ndim; ++d) letters += whole.contains(d) ? '.' : static_cast<char>('A' + d);
  return letters;
}

std::string without(std::string_view letters, const Dims& dims) {
  std::string rest;
  for (int d = 0; d < std::ssize(letters); ++d) {
    if (!dims.contains(d)) rest += letters[d];
  }
  return rest;
}

void RuleSet::shard(const std::vector<std::string>& operands, std::string_view result,
                    const std::optional<Contraction>& contraction) {
  std::vector<Labelled> tensors;
  for (const Tensor& input : inputs) {
    tensors.push_back(labelled(input, operands[std::min(tensors.size(), operands.size() - 1)]));
  }
  for (const Tensor& output : outputs) tensors.push_back(labelled(output, result));
  const std::string& kept = tensors.back().letters;
  std::string order = kept;
  if (contraction) {
    for (const Labelled& tensor : tensors) order += tensor.letters;
  }
  for (size_t i = 0; i < order.size(); ++i) {
    if (order[i] == '.' || order.find(order[i]) < i) continue;
    const std::optional<Placements> all = sharding(tensors, order[i]);
    if (!all) continue;
    const auto middle = all->begin() + std::ssize(inputs);
    AxisRule rule{{all->begin(), middle}, {middle, all->end()}};
    if (std::ranges::none_of(rule.inputs, &Placement::is_shard)) continue;
    if (contraction && i >= kept.size()) {
      rule.outputs.assign(outputs.size(), contraction->result);
      rule.needs = contraction->needs;
    }
    rules.push_back(std::move(rule));
  }
}

void RuleSet::pass(OperandSet set, const Placement& from, const Placement& to) {
  AxisRule rule{Placements(inputs.size()), Placements(outputs.size(), to)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!includes(set, i)) continue;
    if (!stays_exact(from.reduction, inputs[i].dtype(), outputs[0].dtype())) return;
    rule.inputs[i] = from;
  }
  const auto repeats = [&](const AxisRule& other) { return other.inputs == rule.inputs; };
  if (std::ranges::count(rule.inputs, from) > 0 && std::ranges::none_of(rules, repeats)) {
    rules.push_back(std::move(rule));
  }
}

void RuleSet::pass(OperandSet set, Reduction reduction) {
  pass(set, Placement::partial(reduction), Placement::partial(reduction));
}

void RuleSet::linear(OperandSet set) {
  pass(set, Reduction::Sum);
  pass(set, Reduction::Avg);
}

}  // namespace shardsim::internal
