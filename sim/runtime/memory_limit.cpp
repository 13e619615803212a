#include "sim/runtime/memory_limit.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"

namespace shardsim::internal {

double parse_memory(std::string_view text) {
  const std::string size = folded(text);
  const char* end = size.data() + size.size();
  double bytes = 0;
  const std::string_view unit(std::from_chars(size.data(), end, bytes).ptr, end);
  if (std::isfinite(bytes) && bytes > 0) {
    if (unit.empty() || unit == "b") return bytes;
    for (const std::string prefix : {"k", "m", "g", "t"}) {
      bytes *= 1024;
      if (unit == prefix || unit == prefix + "b" || unit == prefix + "ib") return bytes;
    }
  }
  refuse("--max-memory: expected a size such as 8G or 512M, not {}", in_quotes(text));
}

double default_memory() {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return 0.75 * bytes;
}

}  // namespace shardsim::internal
