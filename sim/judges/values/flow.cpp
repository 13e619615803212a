#include "sim/judges/values/flow.hpp"

#include <fmt/format.h>

#include <bit>
#include <bitset>
#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>

#include "core/base/random.hpp"
#include "core/ops/composition.hpp"

namespace shardsim::internal {
namespace {

/// Inexact inputs, by hash.
using Sources = std::bitset<256>;

template <class... Kind>
bool is_a(const Step& step) {
  return (std::holds_alternative<Kind>(step.operation) || ...);
}

/// 0.3536 does, and neither 0.01, 0.375 nor a number that is written to a double's last digit.
bool looks_rounded(double number) {
  if (!std::isfinite(number) || std::countr_zero(std::bit_cast<uint64_t>(number)) >= 40) return false;
  const auto fits_in = [&](int digits) { return std::stod(fmt::format("{:.{}e}", number, digits - 1)) == number; };
  return std::abs(number) > 1e-300 && !fits_in(2) && fits_in(14);
}

void add_rounded_numbers(const Op& op, const Args& args, Sources& sources) {
  for (const auto& [name, value] : args.entries()) {
    const auto* number = std::get_if<Scalar>(&value);
    if (number != nullptr && is_floating(number->dtype()) && looks_rounded(number->real()))
      sources.set(mix(0, std::bit_cast<uint64_t>(std::abs(number->real()))) % sources.size());
  }
  if (!op.composition) return;
  for (const Composition::Call& call : op.composition->calls) add_rounded_numbers(*call.op, call.args, sources);
}

Sources rounded_numbers_in(const Step& step) {
  Sources sources;
  if (const auto* call = std::get_if<operation::Call>(&step.operation))
    add_rounded_numbers(*call->op, call->args, sources);
  if (const auto* each = std::get_if<operation::ForEach>(&step.operation)) {
    for (const operation::Call& call : each->calls) add_rounded_numbers(*call.op, call.args, sources);
  }
  return sources;
}

bool compares_values(const Expectation& item) {
  return item.data || item.equals || !item.shards.empty() || item.as_one_rank;
}

/// A node for each tensor and each step taken. Two iterations show all the ways in which one can feed the next.
class FlowGraph {
 public:
  struct Node {
    std::vector<int> parents;
    Sources sources;
    const Step* step = nullptr;
    size_t position = 0;
    int pass = 0;
  };
  struct Equality {
    int step;
    int value;
    int other;
  };

  explicit FlowGraph(const Program& program) : nodes(1) {
    for (const TensorDeclaration& tensor : program.tensors) {
      Node& node = nodes.emplace_back();
      const bool is_given = std::holds_alternative<Tensor>(tensor.fill) ||
                            std::holds_alternative<fill::Shards>(tensor.fill) ||
                            std::holds_alternative<fill::Stored>(tensor.fill);
      if (is_given && is_floating(tensor.spec.dtype())) node.sources.set(nodes.size() % node.sources.size());
      named_[tensor.name] = last();
    }
    std::vector<Sources> numbers(program.steps.size());
    std::ranges::transform(program.steps, numbers.begin(), rounded_numbers_in);
    for (; pass_ < std::min(program.iterations, 2); ++pass_) {
      for (size_t position = 0; position < program.order.size(); ++position) {
        const size_t step = program.order[position].step;
        add(program.steps[step], position, numbers[step]);
      }
    }
    // A receive may be written before its send, so one pass forward is not always enough.
    for (bool has_grown = true; has_grown;) {
      has_grown = false;
      for (Node& node : nodes) {
        const Sources before = node.sources;
        for (const int parent : node.parents) node.sources |= nodes[parent].sources;
        has_grown = has_grown || node.sources != before;
      }
    }
  }

  /// Those that are among `ends`, or lead to one; with a `pass`, only through its nodes.
  std::vector<bool> reaching(std::vector<int> ends, std::optional<int> pass = {}) const {
    std::vector<bool> reaches(nodes.size());
    while (!ends.empty()) {
      const int node = ends.back();
      ends.pop_back();
      if (reaches[node] || (pass && node != post_office && nodes[node].pass != *pass)) continue;
      reaches[node] = true;
      ends.insert(ends.end(), nodes[node].parents.begin(), nodes[node].parents.end());
    }
    return reaches;
  }

  /// The same, but none is followed into another iteration.
  std::vector<bool> reaching_within_iteration(const std::vector<int>& ends) const {
    std::vector<bool> reaches(nodes.size());
    for (int pass = 0; pass < pass_; ++pass) {
      const std::vector<bool> own = reaching(ends, pass);
      std::transform(own.begin(), own.end(), reaches.begin(), reaches.begin(), std::logical_or());
    }
    return reaches;
  }

  std::vector<Node> nodes;
  std::vector<int> compared;
  /// What is expected to be a gradient, and what of. That holds whatever weights the iteration starts from.
  std::vector<int> gradients;
  std::vector<int> losses;
  std::vector<Equality> equalities;
  /// Every send leads to this node, and it to every receive.
  static constexpr int post_office = 0;

 private:
  int last() const { return static_cast<int>(nodes.size()) - 1; }

  /// -1 for a name that nothing has.
  int node_named(const Operand& operand) const {
    const std::string& name = operand.name;
    const auto found = named_.find(name);
    return std::max(found != named_.end() ? found->second : -1, name.ends_with(".grad") ? backward_ : -1);
  }

  void add(const Step& step, size_t position, const Sources& numbers) {
    std::vector<int> operands;
    operands.reserve(step.operands.size());
    for (const Operand& operand : step.operands) operands.push_back(node_named(operand));
    Node node{operands, numbers, &step, position, pass_};
    std::erase(node.parents, -1);
    const int own = last() + 1;
    if (const auto* end = std::get_if<operation::MessageEnd>(&step.operation)) {
      (end->is_send ? nodes[post_office] : node).parents.push_back(end->is_send ? own : post_office);
    }
    has_leaves_ = has_leaves_ || is_a<operation::Leaf>(step);
    if (const auto* backward = std::get_if<operation::Backward>(&step.operation)) {
      node.parents.push_back(post_office);
      if (backward_ >= 0 && (backward->accumulates || has_leaves_)) node.parents.push_back(backward_);
      if (backward->accumulates)
        std::ranges::copy(std::exchange(written_gradients_, {}), std::back_inserter(node.parents));
    }
    nodes.push_back(std::move(node));
    if (step.expect) add_comparisons(step, operands);
    if (is_a<operation::Backward>(step)) backward_ = assigned(step, own, backward_);
    for (const std::string& output : step.outputs) {
      int& latest = named_.try_emplace(output, -1).first->second;
      latest = assigned(step, own, latest);
      if (output.ends_with(".grad")) written_gradients_.push_back(own);
    }
  }

  /// What a name stands for after `step` has assigned it. Under `when`, it may as well be what it was.
  int assigned(const Step& step, int own, int earlier) {
    const When& when = step.when;
    if (earlier < 0 || (when.ranks.empty() && when.coordinates.empty() && when.iterations.empty())) return own;
    nodes.push_back({.parents = {own, earlier}, .pass = pass_});
    return last();
  }

  void add_comparisons(const Step& step, const std::vector<int>& operands) {
    const int own = last();
    const std::vector<int> values =
        is_a<operation::Check>(step) ? operands : std::vector(step.expect->items.size(), own);
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t position = step.expect->is_by_result ? i : 0;
      if (position >= step.expect->items.size() || values[i] < 0) continue;
      const Expectation& item = step.expect->items[position];
      if (compares_values(item)) compared.push_back(values[i]);
      if (item.gradient) gradients.push_back(values[i]);
      if (const int loss = item.gradient ? node_named(item.gradient->of) : -1; loss >= 0) losses.push_back(loss);
      const int other = item.equals ? node_named(*item.equals) : -1;
      if (other < 0) continue;
      compared.push_back(other);
      equalities.push_back({own, values[i], other});
    }
  }

  std::unordered_map<std::string, int> named_;
  int pass_ = 0;
  int backward_ = -1;
  /// The steps that have assigned a gradient since a backward last added to any.
  std::vector<int> written_gradients_;
  /// Whether a backward may leave some gradients as they were.
  bool has_leaves_ = false;
};

}  // namespace

Flow::Flow(const Program& program) {
  const auto matters = [](const Step& step) {
    return is_a<operation::ToLocal, operation::Leaf, operation::Coordinate, operation::GroupSize,
                operation::MessageEnd>(step) ||
           (step.expect &&
            std::ranges::any_of(step.expect->items, [](const auto& item) { return item.equals.has_value(); }));
  };
  if (std::ranges::none_of(program.steps, matters)) return;
  const FlowGraph graph(program);
  for (const auto& [step, value, other] : graph.equalities) {
    if (graph.nodes[value].sources != graph.nodes[other].sources) recorded_.insert(graph.nodes[step].position);
  }

  const std::vector<bool> is_compared = graph.reaching(graph.compared);
  const std::vector<bool> is_gradient = graph.reaching_within_iteration(graph.gradients);
  const std::vector<bool> is_loss = graph.reaching_within_iteration(graph.losses);
  std::vector<int> checks = graph.compared;
  checks.insert(checks.end(), graph.gradients.begin(), graph.gradients.end());
  std::vector<int> uses;
  const auto each_node = [&](const auto& visit) {
    for (int number = 0; number < std::ssize(graph.nodes); ++number) {
      if (const FlowGraph::Node& node = graph.nodes[number]; node.step != nullptr) visit(number, node);
    }
  };
  each_node([&](int number, const FlowGraph::Node& node) {
    if (is_a<operation::Call, operation::ForEach, operation::Backward>(*node.step)) {
      dead_ends_.insert(node.step->written);
      std::ranges::remove_copy(node.parents, std::back_inserter(uses), FlowGraph::post_office);
    } else if (is_a<operation::FromLocal>(*node.step)) {
      uncompared_.insert(node.position);
      checks.push_back(number);
    }
  });
  const std::vector<bool> is_checked = graph.reaching(std::move(checks));
  const std::vector<bool> is_used = graph.reaching(std::move(uses));
  each_node([&](int number, const FlowGraph::Node& node) {
    if (is_compared[number] || is_gradient[number]) uncompared_.erase(node.position);
    if (is_loss[number] && is_a<operation::FromLocal>(*node.step)) differentiated_.insert(node.position);
    // Placed ops on a gradient are checked one by one, which says nothing of the gradient.
    if (is_checked[number] || (is_used[number] && !is_a<operation::Backward>(*node.step)))
      dead_ends_.erase(node.step->written);
  });
}

}  // namespace shardsim::internal
