#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace shardsim::internal {

/// Something was asked for that has no meaning, such as a call that PyTorch refuses or a shard of a missing
/// dimension. It says why but not where: the caller knows that.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A backend is unavailable or has failed (exit status 3).
class BackendError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Two parts of shardsim contradict each other. No verdict can then be trusted, so it ends a run as a backend's failure
/// does.
class InternalError : public BackendError {
 public:
  explicit InternalError(const std::string& what)
      : BackendError("internal error, which is a bug in shardsim: " + what) {}
};

template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw Refusal(fmt::format(format, std::forward<Values>(values)...));
}

}  // namespace shardsim::internal
