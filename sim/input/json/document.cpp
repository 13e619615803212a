#include "sim/input/json/document.hpp"

#include <algorithm>
#include <cctype>

#include "core/base/text.hpp"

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
std::string abridged(std::string_view text, size_t longest) {
  std::string result(text.substr(0, longest + 1));
  std::ranges::replace_if(result, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  if (result.size() <= longest) return result;
  while (longest > 0 && continues_character(result[longest])) --longest;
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

std::string Node::Document::path_of(size_t place) const {
  std::string path;
  for (size_t index = place; index != 0; index = values[index].parent) {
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

InputError Node::Document::error(size_t offset, std::string_view path, std::string_view cause) const {
  const int line = line_of(offset);
  const size_t start = line_starts[line - 1];
  const auto column = 1 + std::ranges::count_if(std::string_view(text).substr(start, offset - start),
                                                [](char byte) { return !continues_character(byte) && byte != '\r'; });
  const std::string place = has_text ? fmt::format("{}:{}:{}", file, line, column) : file;
  return InputError{fmt::format("{}: {}{}{}", place, abridged(path, longest_path), path.empty() ? "" : ": ",
                                abridged(cause, longest_cause))};
}

void Node::Document::append(const Node& node, const std::string& key) {
  const Document& from = *node.document_;
  const auto keep = [&](const std::string& word) {
    strings.push_back(word);
    return static_cast<uint32_t>(strings.size() - 1);
  };
  const auto shift = static_cast<uint32_t>(values.size() - node.index_);
  for (size_t i = node.index_; i < from.values[node.index_].end; ++i) {
    const Entry& source = from.values[i];
    const bool is_outermost = i == node.index_;
    Entry copy{.type = source.type,
               .parent = is_outermost ? 0 : source.parent + shift,
               .end = source.end + shift,
               .payload = source.payload};
    if (source.type == Type::String) copy.payload = keep(from.strings[source.payload]);
    if (is_outermost || from.values[source.parent].type == Type::Object)
      copy.key = keep(is_outermost ? key : from.strings[source.key]);
    values.push_back(copy);
  }
  values[0].end = values.size();
}

}  // namespace shardsim::internal
