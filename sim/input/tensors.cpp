#include "sim/input/tensors.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/safetensors.hpp"
#include "sim/runtime/leaf_source.hpp"

namespace shardsim::internal {
namespace {

Scalar read_element(const Node& node, DType dtype) {
  if (is_floating(dtype) || node.is_bool()) return node.as_scalar();
  return node.as_integer(facts_of(dtype).lowest, facts_of(dtype).highest);
}

void read_nested(const Node& node, const Dims& shape, int dim, DType dtype, std::vector<Scalar>& values) {
  if (dim == shape.size()) return values.push_back(read_element(node, dtype));
  const std::vector<Node> items = node.items();
  if (!node.is_array() || static_cast<int64_t>(items.size()) != shape[dim]) {
    node.fail(fmt::format("expected a list of {}, for dimension {} of shape {}", shape[dim], dim, to_string(shape)));
  }
  for (const Node& item : items) read_nested(item, shape, dim + 1, dtype, values);
}

Fill::Range read_range(const Node& node, DType dtype) {
  const std::vector<Node> bounds = node.items();
  if (bounds.size() != 2) node.fail("expected [low, high]");
  const DTypeFacts& facts = facts_of(dtype);
  const int64_t most = std::min(facts.category == Category::Integer ? facts.highest : INT64_MAX, int64_t{1} << 61);
  const Fill::Range range{bounds[0].as_integer(-most, most), bounds[1].as_integer(-most, most)};
  if (range.low >= range.high) node.fail("the range is empty: high is not included, so it must be above low");
  return range;
}

Fill read_fill(const Node& entry, const std::string& name, const Spec& spec, uint64_t seed) {
  std::string given;
  for (const char* key : {"data", "init", "range", "shards", "file"}) {
    if (!entry.find(key)) continue;
    if (!given.empty()) entry.at(key).fail(fmt::format(R"(give either "{}" or "{}", not both)", given, key));
    given = key;
  }
  if (given == "data") return {read_values(entry.at("data"), spec.shape(), spec.dtype(), "data"), seed};
  if (given == "file") return {read_safetensor(entry.at("file"), name, spec.shape(), spec.dtype()), seed};
  if (given == "range") return {read_range(entry.at("range"), spec.dtype()), seed};
  if (given == "shards") {
    const auto shape_on = [&](int rank) { return spec.local_shape(rank); };
    return {Fill::ByRank{read_shards(entry.at("shards"), spec.mesh().world_size(), shape_on, spec.dtype())}, seed};
  }
  const std::string init = given.empty() ? "randn" : folded(entry.at("init").as_string());
  if (init == "randn") return {Fill::Random{}, seed};
  if (init == "arange") return {Fill::Arange{}, seed};
  if (init == "zeros" || init == "ones") return {Scalar(init == "ones"), seed};
  entry.at("init").fail(unknown_name("init", init, {"randn", "arange", "zeros", "ones"}));
}

}  // namespace

Tensor read_values(const Node& node, const Dims& shape, DType dtype, std::string_view what) {
  const std::vector<Node> items = node.items();
  std::vector<Scalar> values;
  if (!items.empty() && items[0].is_array()) {
    read_nested(node, shape, 0, dtype, values);
  } else if (static_cast<int64_t>(items.size()) == product(shape)) {
    for (const Node& item : items) values.push_back(read_element(item, dtype));
  } else {
    node.fail(
        fmt::format("{} has {} value(s), but shape {} needs {}", what, items.size(), to_string(shape), product(shape)));
  }
  return Tensor::of(shape, dtype, values);
}

Tensors read_shards(const Node& node, int ranks, const std::function<Dims(int rank)>& shape_on, DType dtype) {
  const std::vector<Node> items = node.items();
  if (static_cast<int>(items.size()) != ranks)
    node.fail(fmt::format("expected {} shards, one for each rank, and found {}", ranks, items.size()));
  Tensors shards;
  for (int rank = 0; rank < ranks; ++rank)
    shards.push_back(read_values(items[rank], shape_on(rank), dtype, "the shard"));
  return shards;
}

Value load_tensor(Engine& engine, const Meshes& meshes, const std::string& name, const Node& entry) {
  entry.allow_keys({"shape", "dtype", "mesh", "placements", "requires_grad", "data", "init", "range", "shards", "file",
                    "repeat", "description"});
  const Mesh& mesh = meshes.chosen_by(entry);
  const Dims shape = read_shape(entry.at("shape"));
  const DType dtype = entry.find("dtype") ? read_dtype(entry.at("dtype")) : DType::Float32;
  const std::optional<Node> placements = entry.find("placements");
  const Spec spec = placements.value_or(entry).blame([&] {
    return Spec(mesh, shape, dtype, placements ? read_placements(*placements, mesh) : Placements(mesh.ndim()));
  });
  const bool requires_grad = entry.find("requires_grad") && entry.at("requires_grad").as_bool();
  if (requires_grad && !is_floating(dtype))
    entry.at("requires_grad").fail("only a floating tensor can have a gradient");

  auto [varies, source] = entry.blame(
      [&] { return leaf_source(engine.world, spec, read_fill(entry, name, spec, mix(engine.settings.seed, name))); });
  Value value = engine.lowering.load(spec, varies, std::move(source));
  value->requires_grad = requires_grad;
  if (entry.find("shards")) engine.checker.declared(value);
  return value;
}

}  // namespace shardsim::internal
