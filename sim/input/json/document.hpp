#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sim/input/json/node.hpp"

namespace shardsim::internal {

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

/// Throws InputError for a file that is past the limit.
void check_file_size(std::string_view file, uint64_t bytes);

/// A parsed file: its values in one array, each followed by those inside it.
struct Node::Document final : Origin::File {
  enum class Type : uint8_t { Null, Bool, Integer, Float, String, Array, Object };

  struct Entry {
    Type type;
    /// Of its first character in `text`.
    uint32_t offset;
    uint32_t parent;
    /// The index after the last value inside it.
    uint32_t end;
    /// For a member of an object: its key's index in `strings`, and offset in `text`.
    uint32_t key;
    uint32_t key_offset;
    /// A bool, an integer, a float's bits, or an index in `strings`.
    int64_t payload;
  };

  int line_of(size_t offset) const;
  /// A place is an index in `values`.
  SourceLine source_of(size_t place) const override { return {file, line_of(values[place].offset)}; }
  std::string path_of(size_t place) const override;
  InputError error_at(size_t place, std::string_view cause) const override {
    return error(values[place].offset, path_of(place), cause);
  }
  /// An empty `path` is left out.
  InputError error(size_t offset, std::string_view path, std::string_view cause) const;
  [[noreturn]] void fail(size_t offset, std::string_view path, std::string_view cause) const {
    throw error(offset, path, cause);
  }

  /// Adds a copy of `node`, and of all inside it, to the end of the outermost value.
  void append(const Node& node, const std::string& key);

  std::string file;
  /// UTF-8, with comments and trailing commas turned to spaces. In a comment, the further bytes of a character
  /// become carriage returns, which take no column.
  std::string text;
  /// False if it was not parsed, but put together from values.
  bool has_text = false;
  std::vector<uint32_t> line_starts{0};
  std::vector<Entry> values;
  std::vector<std::string> strings;
  /// Of a rewritten copy: what it was made from, value for value, and what its errors add.
  std::optional<Node> original;
  std::string remark;
};

}  // namespace shardsim::internal
