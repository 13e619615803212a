#pragma once

#include <span>

#include "tests/support/random_program_section.hpp"

namespace shardsim::internal::generated {

/// A piece of parallel code that people write, with its classic mistakes.
struct Pattern {
  std::string_view name;
  /// Gives the name at which a wrong one must fail. A Refusal leaves only right steps behind.
  std::string (*write)(Builder& builder, Section section, bool is_wrong);
};

std::span<const Pattern> patterns();

/// `x`, with a huge or infinite negative number in some places, but in no first row or column.
Variable masked(Builder& builder, const Variable& x);

}  // namespace shardsim::internal::generated
