#include "sim/runtime/held_messages.hpp"

#include <algorithm>

namespace shardsim::internal {

void HeldMessages::hold(const std::string& name, Ranks ranks, Call call) {
  Shelf& shelf = shelves_[ranks->is_one_rank() ? ranks->low() : several_ranks];
  const auto* pending = std::get_if<Pending>(&call);
  const bool fills = pending != nullptr ? !pending->message->is_send : std::get<Running>(call).result != nullptr;
  shelf[{name, fills}].push_back({name, ranks, std::move(call), posted_++});
}

std::vector<HeldMessages::Shelf*> HeldMessages::shelves_for(Ranks ranks) {
  std::vector<Shelf*> found;
  if (const auto shared = shelves_.find(several_ranks); shared != shelves_.end()) found.push_back(&shared->second);
  for (auto own = shelves_.lower_bound(ranks->low()); own != shelves_.end() && own->first < ranks->high();) {
    if (own->second.empty()) {
      own = shelves_.erase(own);
      continue;
    }
    if (ranks->has(own->first)) found.push_back(&own->second);
    ++own;
  }
  return found;
}

const HeldMessages::Held* HeldMessages::still_filling(const std::string& name, Ranks ranks) {
  const Held* first = nullptr;
  for (const Shelf* shelf : shelves_for(ranks)) {
    const auto filling = shelf->find({name, true});
    if (filling == shelf->end()) continue;
    for (const Held& held : filling->second) {
      if ((first == nullptr || held.number < first->number) && !world_.overlap(held.ranks, ranks)->empty())
        first = &held;
    }
  }
  return first;
}

std::vector<HeldMessages::Held> HeldMessages::release(const std::string& name, Ranks ranks) {
  std::vector<Held> released;
  for (Shelf* shelf : shelves_for(ranks)) {
    for (const bool fills : {false, true}) {
      const auto alike = shelf->find({name, fills});
      if (alike == shelf->end()) continue;
      for (Held& held : alike->second) {
        const Ranks waiting = world_.overlap(held.ranks, ranks);
        if (!waiting->empty()) released.push_back({name, waiting, held.call, held.number});
        held.ranks = world_.minus(held.ranks, ranks);
      }
      std::erase_if(alike->second, [](const Held& held) { return held.ranks->empty(); });
      if (alike->second.empty()) shelf->erase(alike);
    }
  }
  std::ranges::sort(released, {}, &Held::number);
  return released;
}

std::vector<std::string> HeldMessages::names_on(Ranks ranks) {
  std::map<int64_t, std::string> by_number;
  for (const Shelf* shelf : shelves_for(ranks)) {
    for (const auto& [key, alike] : *shelf) {
      const auto first =
          std::ranges::find_if(alike, [&](const Held& held) { return !world_.overlap(held.ranks, ranks)->empty(); });
      if (first != alike.end()) by_number.emplace(first->number, key.first);
    }
  }
  std::vector<std::string> names;
  names.reserve(by_number.size());
  for (auto& entry : by_number) names.push_back(std::move(entry.second));
  return names;
}

}  // namespace shardsim::internal
