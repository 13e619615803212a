#include "sim/input/tensors.hpp"

#include <fmt/format.h>

#include <unordered_set>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/safetensors.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view index_marker = "{i}";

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

fill::Range read_range(const Node& node, DType dtype) {
  const std::vector<Node> bounds = node.items();
  if (bounds.size() != 2) node.fail("expected [low, high]");
  const DTypeFacts& facts = facts_of(dtype);
  const bool is_narrow = facts.category == Category::Integer && dtype != DType::Int64;
  const int64_t most = is_narrow ? facts.highest + 1 : int64_t{1} << 61;
  const int64_t least = is_narrow ? facts.lowest : -most;
  const fill::Range range{bounds[0].as_integer(least, most), bounds[1].as_integer(least, most)};
  if (range.low >= range.high) node.fail("the range is empty: high is not included, so it must be above low");
  return range;
}

/// Numbers, flat or nested, as a host tensor. `what` names the key for messages.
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

fill::Shards read_given_shards(const Node& node, const Spec& spec) {
  const std::vector<Node> items = node.items();
  const int ranks = spec.mesh().world_size();
  if (std::ssize(items) != ranks)
    node.fail(fmt::format("expected {} shards, one for each rank, and found {}", ranks, items.size()));
  fill::Shards shards;
  for (int rank = 0; rank < ranks; ++rank)
    shards.by_rank.push_back(read_values(items[rank], spec.local_shape(rank), spec.dtype(), "the shard"));
  return shards;
}

/// That of a "file" depends on the tensor's name, and is left for the caller to find.
Fill read_fill(const Node& entry, const Spec& spec) {
  std::string given;
  for (const char* key : {"data", "init", "range", "shards", "file"}) {
    if (!entry.find(key)) continue;
    if (!given.empty()) entry.at(key).fail(fmt::format(R"(give either "{}" or "{}", not both)", given, key));
    given = key;
  }
  if (given == "data") return read_values(entry.at("data"), spec.shape(), spec.dtype(), "data");
  if (given == "range") return read_range(entry.at("range"), spec.dtype());
  if (given == "shards") return read_given_shards(entry.at("shards"), spec);
  if (given == "file") return fill::Stored{};
  const std::string init = given.empty() ? "randn" : folded(entry.at("init").as_string());
  if (init == "randn") return fill::Random{};
  if (init == "arange") return fill::Arange{};
  if (init == "zeros" || init == "ones") return Scalar(init == "ones");
  entry.at("init").fail(unknown_name("init", init, {"randn", "arange", "zeros", "ones"}));
}

TensorDeclaration read_tensor(const Node& entry, const Meshes& meshes) {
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

  return {"", spec, entry.blame([&] { return read_fill(entry, spec); }), requires_grad, entry.origin()};
}

}  // namespace

int read_repeat(const Node& repeat, size_t so_far, size_t each) {
  const int64_t count = repeat.as_integer(1, most_steps);
  if (so_far + count * each > most_steps) repeat.fail(fmt::format("past the limit of {} steps or tensors", most_steps));
  return static_cast<int>(count);
}

std::vector<TensorDeclaration> read_tensors(const Node& tensors, const Meshes& meshes) {
  std::vector<TensorDeclaration> declared;
  std::unordered_set<std::string> names;
  SafetensorsIndex files;
  for (const auto& [name, entry] : tensors.members()) {
    const TensorDeclaration written = read_tensor(entry, meshes);
    const std::optional<Node> repeat = entry.find("repeat");
    if (repeat && name.find(index_marker) == std::string::npos) repeat->fail("a repeated tensor needs {i} in its name");
    for (int index = 0, count = repeat ? read_repeat(*repeat, declared.size(), 1) : 1; index < count; ++index) {
      TensorDeclaration& tensor = declared.emplace_back(written);
      tensor.name = repeat ? replaced(name, index_marker, std::to_string(index)) : name;
      if (!names.insert(tensor.name).second)
        entry.fail(fmt::format("the tensor {} is defined twice", in_quotes(tensor.name)));
      if (auto* stored = std::get_if<fill::Stored>(&tensor.fill))
        *stored = files.find(entry.at("file"), tensor.name, tensor.spec.shape(), tensor.spec.dtype());
    }
  }
  return declared;
}

}  // namespace shardsim::internal
