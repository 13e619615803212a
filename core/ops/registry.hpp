#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/ops/op.hpp"

namespace shardsim::internal {

inline constexpr std::string_view foreach_prefix = "_foreach_";

/// The built-in ops, and those that a user has added to this registry. Cheap to make and to copy.
class Registry {
 public:
  /// Refuses a name that is taken, but for that of a built-in op that is newer than the first release.
  void add(std::shared_ptr<const Op> op);

  /// Accepts `aten.mm.default`, `aten::mm` and `torch.mm` for `mm`, and `clamp_` for `clamp`. Null for an unknown or
  /// internal op.
  std::shared_ptr<const Op> find(std::string_view name) const;
  /// As `find`, but refuses an unknown name and suggests the nearest.
  std::shared_ptr<const Op> get(std::string_view name) const;
  /// Sorted, and without the internal ops.
  std::vector<std::string> names() const;

 private:
  std::map<std::string, std::shared_ptr<const Op>, std::less<>> added_;
};

/// `mm` for `aten.mm.default`, `aten::mm` or `torch.mm`.
std::string plain_op_name(std::string_view name);

/// A built-in op by its exact name, which must exist. Internal ops, which only decompositions call, begin with `_`.
const Op& builtin(std::string_view name);

}  // namespace shardsim::internal
