#include <rapidjson/encodedstream.h>
#include <rapidjson/ostreamwrapper.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/base/text.hpp"
#include "sim/input/json/document.hpp"

namespace shardsim::internal {
namespace {

using Document = Node::Document;
using Type = Document::Type;

/// A value takes many times the memory of its text, so the size of the file is no bound.
constexpr size_t most_keys_and_values = size_t{1} << 26U;
constexpr size_t deepest_nesting = 64;

bool is_space(char letter) { return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t'; }
bool is_closer(char letter) { return letter == ']' || letter == '}'; }
bool is_opener(char letter) { return letter == '[' || letter == '{'; }
bool is_separator(char letter) { return letter == ',' || letter == ':'; }

std::string decoded(std::string bytes) {
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(memory);
  // The parser checks the UTF-8 of strings, and says where it is broken. A comment may hold any bytes.
  if (input.GetType() == rapidjson::kUTF8) return std::move(bytes.erase(0, input.HasBOM() ? 3 : 0));
  std::ostringstream text;
  rapidjson::OStreamWrapper output(text);
  while (input.Peek() != 0 || input.Tell() < bytes.size()) {
    if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(input, output))
      refuse("the file holds broken UTF-16");
  }
  return std::move(text).str();
}

/// The offset after the comment at `start`, which is `start` where there is none.
size_t comment_end(const Document& document, size_t start) {
  const std::string& text = document.text;
  if (text.compare(start, 2, "//") == 0) return std::min(text.find('\n', start), text.size());
  if (text.compare(start, 2, "/*") != 0) return start;
  const size_t close = text.find("*/", start + 2);
  if (close == std::string::npos) document.fail(start, "", "this comment is never closed");
  return close + 2;
}

/// Turns comments and trailing commas to spaces, and returns where each key and value starts. nlohmann's parser
/// reports those in the same order, but does not say where they are.
std::vector<uint32_t> scan(Document& document) {
  std::string& text = document.text;
  std::vector<uint32_t> starts;
  char previous = ',';
  size_t loose_comma = 0;
  bool in_word = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '/') {
      const size_t end = comment_end(document, at);
      for (size_t i = at; i < end; ++i) text[i] = continues_character(text[i]) ? '\r' : ' ';
    }
    const char letter = text[at];
    const bool was_in_word = std::exchange(in_word, false);
    if (is_space(letter)) continue;
    if (letter == '\0') document.fail(at, "", "a zero byte: this is not a text file");
    if (is_closer(letter) && loose_comma != 0) text[loose_comma] = ' ';
    loose_comma = letter == ',' && !is_separator(previous) && !is_opener(previous) ? at : 0;
    previous = letter;
    if (is_closer(letter) || is_separator(letter)) continue;
    in_word = letter != '"' && !is_opener(letter);
    if (!in_word || !was_in_word) starts.push_back(at);
    if (starts.size() > most_keys_and_values) {
      document.fail(at, "", fmt::format("past the limit of {} keys and values", most_keys_and_values));
    }
    if (letter != '"') continue;
    for (++at; at < text.size() && text[at] != '"'; ++at) {
      if (text[at] == '\\') ++at;
    }
  }
  return starts;
}

/// Receives the events of nlohmann's SAX parser.
class Builder {
 public:
  explicit Builder(Document& document) : document_(document), starts_(scan(document)) {}

  bool null() { return add(Type::Null, 0); }
  bool boolean(bool value) { return add(Type::Bool, value ? 1 : 0); }
  bool number_integer(int64_t value) { return add(Type::Integer, value); }
  bool number_unsigned(uint64_t value) {
    if (value > INT64_MAX) return number_float(static_cast<double>(value), {});
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) {
    return add(Type::Float, std::bit_cast<int64_t>(value));
  }
  bool string(const std::string& value) { return add(Type::String, keep(value)); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(const std::string& name) {
    key_ = keep(name);
    key_offset_ = next_start();
    return true;
  }
  bool start_array(size_t /*count*/) { return open(Type::Array); }
  bool start_object(size_t /*count*/) { return open(Type::Object); }
  bool end_array() {
    document_.values[open_.back()].end = document_.values.size();
    open_.pop_back();
    return true;
  }
  bool end_object() {
    refuse_repeated_keys(open_.back());
    return end_array();
  }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& error) const {
    // The library's text is "[id] parse error at line L, column C: syntax error while parsing X - cause; last read:
    // ..."
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find(' ') + 1);
    const size_t offset = std::clamp<size_t>(position, 1, document_.text.size() + 1) - 1;
    document_.fail(offset, "", fmt::format("not valid JSON: {}{}", cause, hint_for(offset)));
  }

 private:
  /// For the word at `offset`, if it is one that Python, a word processor or a chat leaves in a file.
  std::string hint_for(size_t offset) const {
    const auto after = std::ranges::upper_bound(starts_, offset);
    if (after == starts_.begin()) return "";
    const std::string_view word = std::string_view(document_.text).substr(*std::prev(after));
    const auto is_any_of = [&](std::initializer_list<std::string_view> starts) {
      return std::ranges::any_of(starts, [&](std::string_view start) { return word.starts_with(start); });
    };
    if (is_any_of({"NaN", "Inf", "-Inf", "nan", "inf", "-inf"})) return R"(; write "nan", "inf" or "-inf", in quotes)";
    if (is_any_of({"True", "False", "None"})) return "; write true, false or null";
    if (is_any_of({"'", "‘", "“", "”"})) return "; put text in plain double quotes";
    if (is_any_of({"("})) return "; put a list in square brackets";
    if (is_any_of({"#"})) return "; start a comment with //";
    if (is_any_of({"```"})) return "; take out the lines of the Markdown code fence";
    if (is_any_of({"\xC2\xA0"})) return "; this is a no-break space, so put a plain one in its place";
    return "";
  }

  uint32_t next_start() { return next_ < starts_.size() ? starts_[next_++] : 0; }

  uint32_t keep(const std::string& text) {
    document_.strings.push_back(text);
    return document_.strings.size() - 1;
  }

  bool add(Type type, int64_t payload) {
    const auto end = static_cast<uint32_t>(document_.values.size() + 1);
    document_.values.push_back({type, next_start(), open_.empty() ? 0 : open_.back(), end, key_, key_offset_, payload});
    return true;
  }

  bool open(Type type) {
    add(type, 0);
    if (open_.size() == deepest_nesting) {
      document_.fail(document_.values.back().offset, "",
                     fmt::format("nesting is past the limit of {} levels", deepest_nesting));
    }
    open_.push_back(document_.values.size() - 1);
    return true;
  }

  void refuse_repeated_keys(uint32_t object) {
    const auto& values = document_.values;
    keys_.clear();
    for (uint32_t i = object + 1; i < values.size(); i = values[i].end) {
      keys_.emplace_back(document_.strings[values[i].key], values[i].key_offset);
    }
    std::ranges::sort(keys_);
    const auto first = std::ranges::adjacent_find(keys_, {}, &Key::first);
    if (first == keys_.end()) return;
    document_.fail(std::next(first)->second, document_.path_of(object),
                   fmt::format("key {} is repeated; it was first given on line {}", in_quotes(first->first),
                               document_.line_of(first->second)));
  }

  using Key = std::pair<std::string_view, uint32_t>;

  Document& document_;
  std::vector<uint32_t> starts_;
  size_t next_ = 0;
  std::vector<uint32_t> open_;
  uint32_t key_ = 0;
  uint32_t key_offset_ = 0;
  std::vector<Key> keys_;
};

}  // namespace

Node Node::parse(std::string text, std::string file) {
  auto document = std::make_shared<Document>();
  document->file = std::move(file);
  document->has_text = true;
  check_file_size(document->file, text.size());
  try {
    document->text = decoded(std::move(text));
  } catch (const Refusal& refusal) {
    document->fail(0, "", refusal.what());
  }
  const std::string& utf8 = document->text;
  for (size_t at = utf8.find('\n'); at != std::string::npos; at = utf8.find('\n', at + 1)) {
    document->line_starts.push_back(at + 1);
  }
  Builder builder(*document);
  if (std::ranges::all_of(utf8, is_space)) document->fail(0, "", "the file is empty, so there is nothing to check");
  nlohmann::json::sax_parse(utf8, &builder);
  return {std::move(document), 0};
}

}  // namespace shardsim::internal
