#pragma once

namespace shardsim::internal::cli {

/// The top-level CMakeLists.txt and pyproject.toml read the project's version from this line.
inline constexpr const char* version = "0.2.0";

}  // namespace shardsim::internal::cli
