#pragma once

#include <string>

#include "core/layout/layout.hpp"

namespace shardsim::internal::rules {

/// Tries, at the real sizes and with no data, whether ranks hold the same row-major elements in both layouts, whose
/// shards have equal counts. It looks at a sample of ranks and elements, and says where they first differ, if they do.
std::string find_misplaced_element(const Layout& before, const Layout& after);

}  // namespace shardsim::internal::rules
