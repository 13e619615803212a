#include "sim/input/expectations.hpp"

#include <fmt/format.h>

#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

void add_values(const Node& node, size_t depth, Literal& literal) {
  std::vector<int64_t>& nesting = literal.nesting;
  if (!node.is_array()) {
    if (depth < nesting.size()) nesting[depth] = -1;
    literal.values.push_back(node.as_scalar());
    return;
  }
  const std::vector<Node> items = node.items();
  // Numbers at this depth have been met already, if any numbers have.
  if (depth == nesting.size()) nesting.push_back(literal.values.empty() ? std::ssize(items) : -1);
  if (nesting[depth] != std::ssize(items)) nesting[depth] = -1;
  for (const Node& item : items) add_values(item, depth + 1, literal);
}

Literal read_literal(const Node& node) {
  Literal literal{.origin = node.origin()};
  add_values(node, 0, literal);
  if (literal.nesting.size() == 1) literal.nesting.clear();
  return literal;
}

bool includes(const When& when, int rank) {
  const auto is_met = [&](const When::Places& part) {
    return part.axes.mesh.has(rank) &&
           std::ranges::count(part.places, part.axes.mesh.index_in_group(rank, part.axes.dims)) > 0;
  };
  return (when.ranks.empty() || std::ranges::count(when.ranks, rank) > 0) &&
         std::ranges::all_of(when.coordinates, is_met);
}

template <class Item>
std::vector<Item> read_by_rank(const Node& node, const When& when, int ranks, Item (*read)(const Node&)) {
  const std::vector<Node> items = node.items();
  if (std::ssize(items) != ranks)
    node.fail(fmt::format("expected {} entries, one for each rank, and found {}", ranks, items.size()));
  std::vector<Item> by_rank(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    // Those of other ranks are kept where they can be, so that steps which differ only in their ranks stay equal.
    try {
      by_rank[rank] = read(items[rank]);
    } catch (const InputError&) {
      if (includes(when, rank)) throw;
    }
  }
  return by_rank;
}

Expectation read_expectation(const Node& item, const When& when, int ranks) {
  item.allow_keys({"placements", "shape", "dtype", "data", "equals", "gradient", "as_one_rank", "local_shapes",
                   "shards", "collectives"});
  Expectation expected{.origin = item.origin()};
  if (const auto node = item.find("placements")) expected.placements = read_placements(*node);
  if (const auto node = item.find("dtype")) expected.dtype = read_dtype(*node);
  if (const auto node = item.find("shape")) expected.shape = read_shape(*node);
  if (const auto node = item.find("data")) expected.data = read_literal(*node);
  if (const auto node = item.find("equals")) expected.equals = {node->as_string(), node->origin()};
  if (const auto node = item.find("gradient")) {
    node->allow_keys({"of", "by"});
    const auto name = [&](const char* key) { return Operand{node->at(key).as_string(), node->at(key).origin()}; };
    expected.gradient = {name("of"), name("by")};
  }
  if (const auto node = item.find("as_one_rank")) expected.as_one_rank = node->as_bool();
  if (const auto node = item.find("local_shapes")) expected.local_shapes = read_by_rank(*node, when, ranks, read_shape);
  if (const auto node = item.find("shards")) expected.shards = read_by_rank(*node, when, ranks, read_literal);
  if (const auto node = item.find("collectives")) expected.calls = read_call_counts(*node);
  return expected;
}

}  // namespace

Expectations read_expectations(const Node& expect, const When& when, int ranks) {
  Expectations all{.is_by_result = expect.is_array(), .origin = expect.origin()};
  for (const Node& item : expect.items()) all.items.push_back(read_expectation(item, when, ranks));
  return all;
}

}  // namespace shardsim::internal
