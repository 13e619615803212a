#include "sim/input/blocks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "sim/input/indices.hpp"
#include "sim/input/steps.hpp"
#include "sim/input/tensors.hpp"

namespace shardsim::internal {
namespace {

/// A step or a block as it was written.
struct Written {
  Node node;
  /// Empty for a step.
  std::vector<Written> body;
  size_t number = 0;
  std::optional<Node> condition;
  /// Whether a step has braces, and so may differ with the indices. If not, all its copies are the one `shared`.
  bool varies = false;
  std::optional<size_t> shared;
  bool was_taken = false;
};

/// What the blocks around a step say of it.
struct Surroundings {
  When when;
  bool has_when = false;
  int recomputed_block = 0;
  /// Format 1 lets a name in a plain repeat have other braces than those of `{i}`.
  bool is_strict = false;
};

bool has_braces(const Node& node) {
  if (node.is_string()) return node.as_string().find('{') != std::string::npos;
  if (node.is_object()) return std::ranges::any_of(node.members(), has_braces, &Node::Members::value_type::second);
  return node.is_array() && std::ranges::any_of(node.items(), has_braces);
}

class BlockReader {
 public:
  BlockReader(const Meshes& meshes, const Registry& registry, Program& program)
      : meshes_(meshes), registry_(registry), program_(program) {}

  void read(const Node& steps) {
    std::vector<Written> all = outline(steps, false);
    program_.steps.reserve(all.size());
    for (Written& entry : all) take(entry, {});
    check_all_taken(all);
  }

 private:
  std::vector<Written> outline(const Node& steps, bool is_in_block) {
    std::vector<Written> entries;
    for (const Node& node : steps.items()) {
      Written& entry = entries.emplace_back(Written{.node = node, .number = written_count_++});
      const std::optional<Node> when = node.find("when");
      if (when) entry.condition = when->find("if");
      if (!node.find("repeat") && (node.find("op") || !node.find("steps"))) {
        entry.varies = is_in_block && has_braces(node);
        continue;
      }
      node.allow_keys({"repeat", "index", "let", "when", "recompute", "steps", "description"});
      if (node.find("index") && !node.find("repeat")) node.at("index").fail(R"(an "index" needs a "repeat")");
      entry.body = outline(node.at("steps"), true);
      if (entry.body.empty()) node.at("steps").fail("there is nothing to repeat");
    }
    return entries;
  }

  static void check_all_taken(const std::vector<Written>& entries) {
    for (const Written& entry : entries) {
      if (!entry.was_taken) {
        (entry.condition ? *entry.condition : entry.node.at("repeat"))
            .fail("no value of the indices lets this run, so it would never be checked");
      }
      check_all_taken(entry.body);
    }
  }

  /// Steps that are left out cost time too, and so do long ones.
  void spend(const Node& node, size_t values) {
    constexpr size_t most_values = 40 * most_steps;
    values_read_ += values;
    if (values_read_ > most_values)
      node.fail(fmt::format("written out, the repeats would hold more than the limit of {} values", most_values));
  }

  bool is_met(const Written& entry) const { return !entry.condition || indices_.evaluate(*entry.condition) != 0; }

  void take(Written& entry, const Surroundings& around) {
    spend(entry.node, 1);
    if (!entry.body.empty()) return take_block(entry, around);
    if (!is_met(entry)) return;
    entry.was_taken = true;
    if (indices_.size() > 0 && program_.order.size() >= most_steps)
      entry.node.fail(fmt::format("past the limit of {} steps or tensors", most_steps));
    program_.order.push_back({entry.shared.value_or(program_.steps.size()), around.recomputed_block});
    if (entry.shared) return;
    if (!entry.varies && !around.has_when) entry.shared = program_.steps.size();
    if (indices_.size() > 0) spend(entry.node, entry.node.size());
    const Node node = entry.varies ? indices_.filled_into(entry.node, around.is_strict) : entry.node;
    program_.steps.push_back(read_step(node, meshes_, registry_, program_.iterations, around.when));
    program_.steps.back().written = entry.number;
  }

  int count_of(const Written& block) const {
    const std::optional<Node> repeat = block.node.find("repeat");
    if (!repeat) return 1;
    if (!repeat->is_string()) {
      const auto is_certain = [&](const Written& one) {
        return !block.condition && !one.condition && one.body.empty();
      };
      return read_repeat(*repeat, program_.order.size(), std::ranges::count_if(block.body, is_certain));
    }
    const int64_t count = indices_.evaluate(*repeat);
    if (count < 0 || count > most_steps)
      repeat->fail(fmt::format("expected from 0 to {} times, not {}{}", most_steps, count, indices_.remark()));
    return static_cast<int>(count);
  }

  void name_indices(const Node& block, int index) {
    if (const std::optional<Node> repeat = block.find("repeat")) {
      const std::optional<Node> name = block.find("index");
      name.value_or(*repeat).blame([&] { indices_.push(name ? name->as_string() : "i", index); });
    }
    for (const auto& entry : block.find("let") ? block.at("let").members() : Node::Members{})
      entry.second.blame([&] { indices_.push(entry.first, indices_.evaluate(entry.second)); });
  }

  void take_block(Written& block, const Surroundings& around) {
    const Node& node = block.node;
    const size_t outer = indices_.size();
    const std::optional<Node> when = node.find("when");
    const std::optional<Node> recompute = node.find("recompute");
    const bool is_recomputed = recompute && recompute->as_bool();
    if (is_recomputed && around.recomputed_block != 0) recompute->fail("a block around this one is recomputed already");
    for (int index = 0, count = count_of(block); index < count; ++index, indices_.keep_first(outer)) {
      spend(node, 1);
      name_indices(node, index);
      if (!is_met(block)) continue;
      block.was_taken = true;
      Surroundings inside = around;
      inside.is_strict = outer > 0 || node.find("index") || node.find("let");
      if (when) {
        inside.when = read_when(indices_.filled_into(*when, true), meshes_, program_.iterations, around.when);
        inside.has_when = true;
      }
      if (is_recomputed) inside.recomputed_block = ++recomputed_count_;
      for (Written& entry : block.body) take(entry, inside);
    }
  }

  const Meshes& meshes_;
  const Registry& registry_;
  Program& program_;
  Indices indices_;
  size_t written_count_ = 0;
  size_t values_read_ = 0;
  int recomputed_count_ = 0;
};

}  // namespace

void read_steps(const Node& steps, const Meshes& meshes, const Registry& registry, Program& program) {
  BlockReader(meshes, registry, program).read(steps);
}

}  // namespace shardsim::internal
