#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/errors.hpp"
#include "sim/model/findings.hpp"

namespace shardsim::internal {

/// Bad input, with its place: `mlp.json:14:31: steps[2].op: unknown op ...` (exit status 2).
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Where a part of the model was written. Some bad input shows only when it is run, and is still reported there.
class Origin {
 public:
  /// What a reader keeps of its input. A line and a path are worked out only for the few places that are reported.
  class File {
   public:
    virtual ~File() = default;
    virtual SourceLine source_of(size_t place) const = 0;
    virtual std::string path_of(size_t place) const = 0;
    virtual InputError error_at(size_t place, std::string_view cause) const = 0;
  };

  /// For what was not read from a file. Its errors stay Refusals, for the caller to place.
  Origin() = default;
  Origin(std::shared_ptr<const File> file, size_t place) : file_(std::move(file)), place_(place) {}

  SourceLine source() const { return file_ ? file_->source_of(place_) : SourceLine{}; }
  /// `steps[2].op`.
  std::string path() const { return file_ ? file_->path_of(place_) : ""; }

  [[noreturn]] void fail(std::string_view cause) const {
    if (file_) throw file_->error_at(place_, cause);
    throw Refusal(std::string(cause));
  }

  /// Runs `action`, and turns its Refusal into an InputError at this place.
  template <class Action>
  decltype(auto) blame(Action&& action) const {
    try {
      return std::forward<Action>(action)();
    } catch (const Refusal& refusal) {
      fail(refusal.what());
    }
  }

  /// Where a thing was written is no part of what it means, so it never tells two steps apart.
  friend bool operator==(const Origin& /*a*/, const Origin& /*b*/) { return true; }

 private:
  std::shared_ptr<const File> file_;
  size_t place_ = 0;
};

}  // namespace shardsim::internal
