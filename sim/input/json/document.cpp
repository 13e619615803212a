#include "sim/input/json/document.hpp"

#include <algorithm>
#include <cctype>

#include "core/base/text.hpp"
#include "sim/input/json/encoding.hpp"

namespace shardsim::internal {
namespace {

constexpr uint64_t most_file_bytes = uint64_t{1} << 30U;
constexpr size_t longest_key = 60;
constexpr size_t longest_path = 200;
constexpr size_t longest_cause = 560;

bool is_plain_key(std::string_view key) {
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !key.empty() && key.size() <= longest_key && std::ranges::all_of(key, is_plain);
}

/// Short, and with nothing that a terminal would act on.
std::string printable(std::string_view text, size_t longest) {
  std::string result = valid_utf8(text.substr(0, longest + 4));
  std::ranges::replace_if(result, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  if (result.size() <= longest) return result;
  while (continues_character(result[longest])) --longest;
  return result.substr(0, longest) + "...";
}

}  // namespace

void check_file_size(std::string_view file, uint64_t bytes) {
  if (bytes <= most_file_bytes) return;
  throw InputError(fmt::format(R"({}:1:1: the file is past the limit of {}; a tensor's values can go in a "file")",
                               file, describe_bytes(most_file_bytes)));
}

int Node::Document::line_of(size_t offset) const {
  return static_cast<int>(std::ranges::upper_bound(line_starts, offset) - line_starts.begin());
}

std::string Node::Document::path_of(size_t index) const {
  std::string path;
  for (; index != 0; index = values[index].parent) {
    const size_t parent = values[index].parent;
    if (values[parent].type == Type::Object) {
      const std::string& key = strings[values[index].key];
      path.insert(0, is_plain_key(key) ? "." + key : fmt::format("[{}]", in_quotes(key)));
    } else {
      size_t position = 0;
      for (size_t i = parent + 1; i != index; i = values[i].end) ++position;
      path.insert(0, fmt::format("[{}]", position));
    }
  }
  return path.starts_with('.') ? path.substr(1) : path;
}

void Node::Document::fail(size_t offset, std::string_view path, std::string_view cause) const {
  const int line = line_of(offset);
  const size_t start = line_starts[line - 1];
  const auto column = 1 + std::ranges::count_if(std::string_view(text).substr(start, offset - start),
                                                [](char byte) { return !continues_character(byte) && byte != '\r'; });
  throw InputError(fmt::format("{}:{}:{}: {}{}{}", file, line, column, printable(path, longest_path),
                               path.empty() ? "" : ": ", printable(cause, longest_cause)));
}

}  // namespace shardsim::internal
