#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/lower/lowering.hpp"

namespace shardsim::internal {

/// An asynchronous collective that has been started.
struct Running {
  int index;
  /// Null for a barrier, and for a call of which only an outline is known.
  Value result;
};

/// The sends, receives and asynchronous collectives that have been posted, each under a name, and not yet waited for.
/// Finding those of some ranks and a name takes no longer for all the others that are held.
class HeldMessages {
 public:
  using Call = std::variant<Pending, Running>;
  struct Held {
    std::string name;
    Ranks ranks;
    Call call;
    /// Its place in the order of posting.
    int64_t number = 0;
  };

  explicit HeldMessages(World& world) : world_(world) {}

  void hold(const std::string& name, Ranks ranks, Call call);
  /// The first call that is to fill `name` on any of `ranks`, or null.
  const Held* still_filling(const std::string& name, Ranks ranks);
  /// Takes out what `ranks` hold under `name`, in the order of posting.
  std::vector<Held> release(const std::string& name, Ranks ranks);
  /// The names under which `ranks` hold anything, in the order of posting. One may come more than once.
  std::vector<std::string> names_on(Ranks ranks);

 private:
  /// By name, and then whether they fill it.
  using Shelf = std::map<std::pair<std::string, bool>, std::vector<Held>>;
  static constexpr int several_ranks = -1;

  /// Those that may have something of `ranks`.
  std::vector<Shelf*> shelves_for(Ranks ranks);

  World& world_;
  /// By the one rank that holds them, or `several_ranks`.
  std::map<int, Shelf> shelves_;
  int64_t posted_ = 0;
};

}  // namespace shardsim::internal
