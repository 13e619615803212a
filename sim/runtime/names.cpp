#include "sim/runtime/names.hpp"

#include "core/base/text.hpp"

namespace shardsim::internal {

void Names::bind(const std::string& name, const Value& value) {
  constexpr int most_narrow = 32;
  const Ranks ranks = code_.ranks;
  value->name = name;
  Binding& binding = bindings_[name];
  if (ranks != code_.world.everyone() && ranks->population[0] <= most_narrow) {
    for (const int rank : ranks->ranks()) binding.narrow[rank] = value;
    return;
  }
  take_ranks_from(binding);
  binding.wide.emplace_back(ranks, value);
}

void Names::take_ranks_from(Binding& binding) const {
  const Ranks ranks = code_.ranks;
  auto& [wide, narrow] = binding;
  for (auto entry = narrow.lower_bound(ranks->low()); entry != narrow.end() && entry->first < ranks->high();) {
    entry = ranks->has(entry->first) ? narrow.erase(entry) : std::next(entry);
  }
  for (auto& [holders, earlier] : wide) holders = code_.world.minus(holders, ranks);
  std::erase_if(wide, [](const auto& version) { return version.first->empty(); });
}

void Names::forget(const std::string& name) {
  const auto found = bindings_.find(name);
  if (found == bindings_.end()) return;
  take_ranks_from(found->second);
  if (found->second.wide.empty() && found->second.narrow.empty()) bindings_.erase(found);
}

Ranks Names::holders(const std::string& name, const Value& value) const {
  const auto found = bindings_.find(name);
  if (found == bindings_.end()) return code_.world.nobody();
  std::vector<Ranks> all{code_.world.nobody()};
  for (const auto& [ranks, version] : versions_on(code_.ranks, found->second)) {
    if (!value || version == value) all.push_back(ranks);
  }
  return code_.world.unite(all);
}

Names::Versions Names::versions_on(Ranks ranks, const Binding& binding) const {
  World& world = code_.world;
  Versions versions;
  std::vector<std::vector<int>> holders;
  std::vector<int> hidden;
  std::unordered_map<const ValueData*, size_t> numbers;
  const auto end = binding.narrow.lower_bound(ranks->high());
  for (auto entry = binding.narrow.lower_bound(ranks->low()); entry != end; ++entry) {
    const auto& [rank, value] = *entry;
    if (!ranks->has(rank)) continue;
    const auto [number, is_new] = numbers.try_emplace(value.get(), versions.size());
    if (is_new) versions.emplace_back(nullptr, value);
    holders.resize(versions.size());
    holders[number->second].push_back(hidden.emplace_back(rank));
  }
  for (size_t i = 0; i < versions.size(); ++i) versions[i].first = world.set_of(holders[i]);

  const Ranks rest = world.minus(ranks, world.set_of(hidden));
  for (const auto& [owners, value] : binding.wide) {
    if (const Ranks here = world.overlap(owners, rest); !here->empty()) versions.emplace_back(here, value);
  }
  return versions;
}

Value Names::read(const std::string& name) {
  const auto found = bindings_.find(name);
  if (found == bindings_.end()) {
    std::vector<std::string> known;
    known.reserve(bindings_.size());
    for (const auto& binding : bindings_) known.push_back(binding.first);
    std::ranges::sort(known);
    refuse_unknown("tensor", name, known);
  }
  const Versions parts = versions_on(code_.ranks, found->second);
  if (parts.size() == 1 && parts[0].first == code_.ranks) return parts[0].second;
  std::vector<Ranks> holders(parts.size());
  std::ranges::transform(parts, holders.begin(), &Versions::value_type::first);
  if (const Ranks missing = code_.world.minus(code_.ranks, code_.world.unite(holders)); !missing->empty()) {
    refuse("{} has no value on {}; check the \"when\" of the steps that make it", in_quotes(name),
           describe_ranks(missing->ranks()));
  }
  Value united = lowering_.unite(parts);
  bind(name, united);
  return united;
}

Locals Names::registers_of(const std::string& name) const {
  Locals registers;
  if (const auto found = bindings_.find(name); found != bindings_.end()) {
    for (const auto& version : versions_on(code_.world.everyone(), found->second))
      registers.push_back(version.second->local);
  }
  return registers;
}

void Names::detach_all() {
  for (auto& [name, binding] : bindings_) {
    for (auto& [ranks, value] : binding.wide) value = Lowering::leaf(value, false);
    // Ranks that share a value go on sharing one.
    std::map<Value, Value> detached;
    for (auto& [rank, value] : binding.narrow) {
      Value& fresh = detached[value];
      if (!fresh) fresh = Lowering::leaf(value, false);
      value = fresh;
    }
  }
}

}  // namespace shardsim::internal
