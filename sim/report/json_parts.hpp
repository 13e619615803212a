#pragma once

#include "sim/input/json/output.hpp"
#include "sim/model/results.hpp"

// What the JSON report and the HTML page share.
namespace shardsim::internal {

/// The scenario that replays a verdict's counterexample.
Json counterexample_json(const RuleVerdict& verdict);

/// An integer, unless it is too large for one.
Json byte_count(double bytes);

Json bytes_by_use(const BytesByUse& bytes);

template <class Items, class Convert>
Json json_list(const Items& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

}  // namespace shardsim::internal
