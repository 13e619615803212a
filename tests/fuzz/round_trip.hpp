#pragma once

#include <stdexcept>
#include <string_view>

#include "core/base/errors.hpp"
#include "core/layout/placement.hpp"

namespace shardsim::internal {

/// `parse` may refuse `text`. If it does not, the short spelling of what it read must read back as the same.
template <class Parsed>
void check_round_trip(std::string_view text, Parsed (*parse)(std::string_view)) {
  Parsed parsed;
  try {
    parsed = parse(text);
  } catch (const Refusal&) {
    return;
  }
  const std::string spelling = to_string(parsed);
  if (parse(spelling) != parsed) throw std::logic_error(spelling + " reads back as something else");
}

}  // namespace shardsim::internal
