#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/ops/args.hpp"
#include "sim/model/origin.hpp"

namespace shardsim::internal {

/// A value in a JSON document that knows its file, line, column and path. It keeps the document alive, and is cheap
/// to copy and safe to read from any thread. A getter throws InputError, saying what it expected, for another type.
class Node {
 public:
  using Members = std::vector<std::pair<std::string, Node>>;

  /// Accepts a byte order mark, UTF-16, comments and trailing commas. Refuses a repeated key, and a size or nesting
  /// past the limits. `file` is the name for messages.
  static Node parse(std::string text, std::string file);
  /// These make a value from what a caller holds, with no text. Messages then give `name` and a path, and no line.
  static Node of(const ArgValue& value, std::string name = {});
  static Node list(const std::vector<Node>& items, std::string name = {});
  static Node object(const Members& members, std::string name = {});

  bool is_null() const;
  bool is_bool() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  bool as_bool() const;
  /// Takes 4.0 for 4.
  int64_t as_integer() const;
  /// Refuses an integer outside [low, high].
  int64_t as_integer(int64_t low, int64_t high) const;
  /// A bool, an integer, a float, or "inf", "-inf" or "nan".
  Scalar as_scalar() const;
  /// As `as_scalar`, but empty for any other value.
  std::optional<Scalar> scalar() const;
  const std::string& as_string() const;

  /// An array's items; any other value counts as a list of one.
  std::vector<Node> items() const;
  /// An object's keys and values, in the file's order.
  Members members() const;
  std::optional<Node> find(std::string_view key) const;
  /// Refuses an object without `key`.
  Node at(std::string_view key) const;
  /// Refuses anything but an object with no other keys than these, and suggests the nearest.
  void allow_keys(const std::vector<std::string_view>& keys) const;

  /// Is given a string and the keys that lead to it, and gives a string or an integer in its place.
  using Rewrite = std::function<ArgValue(const std::string& text, const std::vector<std::string_view>& keys)>;
  /// A copy with every string rewritten, whose parts are still reported at their places here, with `remark` added.
  Node rewritten(const Rewrite& rewrite, std::string remark) const;
  /// The number of values in it, itself included.
  size_t size() const;

  const std::string& file() const;
  Origin origin() const;
  SourceLine source() const { return origin().source(); }
  /// The value as JSON on one line.
  std::string dump() const;
  /// Of the value, however it was laid out.
  uint64_t hash() const;

  [[noreturn]] void fail(std::string_view cause) const;

  /// Runs `action`, and turns its Refusal into an InputError at this place.
  template <class Action>
  decltype(auto) blame(Action&& action) const {
    try {
      return std::forward<Action>(action)();
    } catch (const Refusal& refusal) {
      fail(refusal.what());
    }
  }

  struct Document;

 private:
  Node(std::shared_ptr<const Document> document, size_t index) : document_(std::move(document)), index_(index) {}

  std::shared_ptr<const Document> document_;
  size_t index_;
};

}  // namespace shardsim::internal
