#include "sim/input/meshes.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

constexpr size_t most_derived_meshes = 1024;
constexpr size_t longest_derivation = 64;

std::vector<int> read_ranks(const Node& node, int count) {
  std::vector<int> ranks;
  for (const Node& item : node.items()) ranks.push_back(static_cast<int>(item.as_integer(0, count - 1)));
  return ranks;
}

/// The root, or with a `world_size` a mesh over some of its ranks.
Mesh read_arrangement(const Node& node, std::optional<int> world_size) {
  const Node sizes = node.at("shape");
  const Dims shape = read_shape(sizes);
  // One key at a time, so that the one at fault is blamed.
  Mesh mesh = sizes.blame([&] { return Mesh(shape); });
  if (const auto names = node.find("names")) mesh = names->blame([&] { return Mesh(shape, read_names(*names)); });
  const std::optional<Node> ranks = node.find("ranks");
  if (!ranks) return mesh;
  if (ranks->items().empty()) ranks->fail(fmt::format("expected the mesh's {} ranks, not an empty list", mesh.size()));
  std::vector<int> listed = read_ranks(*ranks, world_size.value_or(mesh.size()));
  return ranks->blame([&] {
    return world_size ? Mesh::over(*world_size, shape, mesh.names(), std::move(listed))
                      : Mesh(shape, mesh.names(), std::move(listed));
  });
}

/// The one key of `definition` that says how it is derived.
std::string_view read_derivation(const Node& definition) {
  definition.allow_keys(
      {"slice", "flatten", "unflatten", "concatenate", "ranks", "from", "shape", "names", "expect", "description"});
  std::vector<std::string_view> ways{"slice", "flatten", "unflatten", "concatenate", "ranks"};
  std::erase_if(ways, [&](std::string_view way) { return !definition.find(way); });
  if (ways.size() != 1)
    definition.fail(R"(expected exactly one of "slice", "flatten", "unflatten", "concatenate" and "ranks")");
  const auto forbid = [&](std::string_view key) {
    if (const auto given = definition.find(key)) given->fail(fmt::format(R"("{}" takes no "{}")", ways[0], key));
  };
  if (ways[0] == "concatenate" || ways[0] == "ranks") forbid("from");
  if (ways[0] != "unflatten" && ways[0] != "ranks") {
    forbid("shape");
    forbid("names");
  }
  return ways[0];
}

}  // namespace

Meshes::Meshes(const Node& scenario) {
  if (const auto mesh = scenario.find("mesh")) {
    mesh->allow_keys({"shape", "names", "ranks"});
    root_ = read_arrangement(*mesh, std::nullopt);
  }
  const auto meshes = scenario.find("meshes");
  if (!meshes) return;
  for (const auto& [name, definition] : meshes->members()) derived_.push_back({name, definition, std::nullopt});
  if (derived_.size() > most_derived_meshes) {
    meshes->fail(fmt::format("past the limit of {} derived meshes", most_derived_meshes));
  }
  for (size_t index = 0; index < derived_.size(); ++index) {
    derive(index, {});
    read_expectations(index);
  }
}

size_t Meshes::index_named(const Node& name) const {
  const auto found = std::ranges::find(derived_, name.as_string(), &Derived::name);
  if (found != derived_.end()) return found - derived_.begin();
  if (derived_.empty())
    name.fail(fmt::format(R"(unknown mesh {}: there are no "meshes")", in_quotes(name.as_string())));
  std::vector<std::string> known(derived_.size());
  std::ranges::transform(derived_, known.begin(), &Derived::name);
  name.fail(unknown_name("mesh", name.as_string(), known));
}

const Mesh& Meshes::derive(size_t index, std::vector<size_t> pending) {
  Derived& derived = derived_[index];
  if (derived.mesh) return *derived.mesh;
  const Node& definition = derived.definition;
  if (std::ranges::count(pending, index) > 0) {
    definition.fail(fmt::format("mesh {} is derived from itself", in_quotes(derived.name)));
  }
  if (pending.size() >= longest_derivation) {
    definition.fail(fmt::format("the nesting of meshes is past the limit of {}", longest_derivation));
  }
  pending.push_back(index);

  const std::string_view way = read_derivation(definition);
  if (way == "ranks") return derived.mesh.emplace(read_arrangement(definition, root(definition).world_size()));
  const Node operand = definition.at(way);
  return derived.mesh.emplace(operand.blame([&] {
    if (way == "concatenate") {
      std::vector<Mesh> parts;
      for (const Node& name : operand.items()) parts.push_back(derive(index_named(name), pending));
      return Mesh::concatenate(parts);
    }
    const auto from = definition.find("from");
    const Mesh& parent = from ? derive(index_named(*from), pending) : root(definition);
    if (way == "slice") return parent.slice(read_names(operand));
    if (way == "flatten") return flattened(parent, read_names(operand), derived.name);
    const Dims shape = read_shape(definition.at("shape"));
    return parent.unflatten(operand.as_string(), shape, read_names(definition.at("names")));
  }));
}

Mesh Meshes::flattened(const Mesh& parent, const std::vector<std::string>& names, const std::string& name) {
  const Mesh flat = parent.flatten(names, name);
  if (names.size() == 1) return names[0] == name ? flat : flat.with_new_groups();
  const auto is_twin = [&](const Mesh& other) { return other == flat && other.lineage({0}) == flat.lineage({0}); };
  return std::ranges::any_of(flattened_, is_twin) ? flat.with_new_groups() : flattened_.emplace_back(flat);
}

void Meshes::read_expectations(size_t index) {
  const auto expect = derived_[index].definition.find("expect");
  if (!expect) return;
  expect->allow_keys({"groups"});
  const Mesh& mesh = *derived_[index].mesh;
  for (const auto& member : expect->at("groups").members()) {
    const Node& groups = member.second;
    ExpectedGroups expected{
        derived_[index].name, mesh, groups.blame([&] { return mesh.dim_named(member.first); }), {}, groups.source()};
    for (const Node& group : groups.items()) {
      if (!group.is_array() || group.items().empty()) group.fail("expected a group: a list of one or more ranks");
      expected.groups.push_back(read_ranks(group, mesh.world_size()));
    }
    expected_.push_back(std::move(expected));
  }
}

const Mesh& Meshes::root(const Node& user) const {
  if (!root_)
    user.fail(R"(this needs the scenario to have a "mesh", such as {"shape": [2, 4], "names": ["dp", "tp"]})");
  return *root_;
}

const Mesh& Meshes::chosen_by(const Node& object) const {
  const auto name = object.find("mesh");
  return name ? *derived_[index_named(*name)].mesh : root(object);
}

const Mesh& Meshes::named_or_root(const Node& name) const {
  return name.is_null() ? root(name) : *derived_[index_named(name)].mesh;
}

MeshAxes Meshes::dims_named(const Node& mesh_dim, const Mesh& preferred) const {
  return dims_named(read_names(mesh_dim), preferred, mesh_dim);
}

MeshAxes Meshes::dims_named(const std::vector<std::string>& names, const Mesh& preferred, const Node& mesh_dim) const {
  std::vector<const Mesh*> candidates{&preferred, &root(mesh_dim)};
  for (const Derived& derived : derived_) candidates.push_back(&*derived.mesh);

  std::vector<std::string> known;
  for (const Mesh* mesh : candidates) {
    if (std::ranges::all_of(names, [&](const auto& name) { return std::ranges::count(mesh->names(), name) > 0; })) {
      // Refuses an empty list, and a name given twice.
      mesh_dim.blame([&] { return mesh->slice(names); });
      MeshDims dims;
      for (const std::string& name : names) dims.push_back(mesh->dim_named(name));
      return {*mesh, dims};
    }
    for (const std::string& name : mesh->names()) {
      if (std::ranges::count(known, name) == 0) known.push_back(name);
    }
  }
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0) mesh_dim.fail(unknown_name("mesh dimension", name, known));
  }
  mesh_dim.fail(R"(no one mesh has all these dimensions; make one with "concatenate")");
}

}  // namespace shardsim::internal
