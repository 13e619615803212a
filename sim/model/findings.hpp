#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardsim::internal {

/// The file name that standard input goes by.
inline constexpr std::string_view standard_input_name = "<stdin>";

/// A place in a scenario file; line 0 where there is none.
struct SourceLine {
  std::string file;
  int line = 0;
};

struct Failure {
  /// One of the format's failure kinds, such as "value_mismatch".
  std::string kind;
  /// The tensor, rule or redistribution that is wrong.
  std::string at;
  /// A headline, then any further lines that explain it, with no indent of their own.
  std::string message;
  SourceLine source;
};

struct Warning {
  std::string kind;
  std::string message;
};

}  // namespace shardsim::internal
