#include "sim/runtime/names.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"

namespace shardsim::internal {

void Names::bind(const std::string& written, const Value& value) {
  const std::string name = resolved(written);
  Code& code = lowering_.code;
  value->name = name;
  auto& versions = bindings_[name];
  for (auto& [ranks, earlier] : versions) ranks = code.world.minus(ranks, code.ranks);
  std::erase_if(versions, [](const auto& version) { return version.first->empty(); });
  versions.emplace_back(code.ranks, value);
}

Value Names::read(const Node& name) {
  return name.blame([&] { return read(name.as_string()); });
}

Value Names::read(const std::string& written) {
  const std::string name = resolved(written);
  Code& code = lowering_.code;
  for (const Held& held : held_) {
    const Ranks early = code.world.overlap(held.ranks, code.ranks);
    if (held.name != name || held.pending.message->is_send || early->empty()) continue;
    throw Fault("collective_mismatch",
                fmt::format("{} is read on {} before the wait for its irecv, so it may not have arrived", name,
                            describe_ranks(early->ranks())));
  }
  const auto found = bindings_.find(name);
  if (found == bindings_.end()) {
    std::vector<std::string> known;
    known.reserve(bindings_.size());
    for (const auto& binding : bindings_) known.push_back(binding.first);
    refuse_unknown("tensor", name, known);
  }
  std::vector<std::pair<Ranks, Value>> parts;
  Ranks missing = code.ranks;
  for (const auto& [ranks, value] : found->second) {
    if (code.world.overlap(ranks, code.ranks)->empty()) continue;
    parts.emplace_back(code.world.overlap(ranks, code.ranks), value);
    missing = code.world.minus(missing, ranks);
  }
  if (!missing->empty()) {
    refuse("{} has no value on {}; check the \"when\" of the steps that make it", in_quotes(name),
           describe_ranks(missing->ranks()));
  }
  if (parts.size() == 1) return parts[0].second;
  Value joined = lowering_.unite(parts);
  bind(name, joined);
  return joined;
}

void Names::hold(const std::string& name, Pending pending) {
  held_.push_back({resolved(name), lowering_.code.ranks, std::move(pending)});
}

bool Names::wait(const std::string& written) {
  const std::string name = resolved(written);
  Code& code = lowering_.code;
  bool has_waited = false;
  for (Held& held : held_) {
    const OnRanks waiting(code, code.world.overlap(held.ranks, code.ranks));
    if (held.name != name || code.ranks->empty()) continue;
    has_waited = true;
    held.ranks = code.world.minus(held.ranks, code.ranks);
    const Value value = lowering_.wait(held.pending);
    if (!held.pending.sent || held.pending.sent->name != name) bind(name, value);
  }
  std::erase_if(held_, [](const Held& held) { return held.ranks->empty(); });
  return has_waited;
}

void Names::wait_for_all() {
  for (const Held& held : std::vector(held_)) wait(held.name);
}

Locals Names::registers_of(const std::string& name) const {
  Locals registers;
  if (const auto found = bindings_.find(name); found != bindings_.end()) {
    for (const auto& version : found->second) registers.push_back(version.second->local);
  }
  return registers;
}

void Names::detach_all() {
  for (auto& [name, versions] : bindings_) {
    for (auto& [ranks, value] : versions) value = lowering_.leaf(value, false);
  }
}

}  // namespace shardsim::internal
