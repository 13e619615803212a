#include "sim/input/indices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

constexpr auto expression_words = std::to_array<std::string_view>({"and", "or", "not", "min", "max", "abs"});
/// What stands under these keys is text, even where it reads as a number.
constexpr auto keys_of_names = std::to_array<std::string_view>(
    {"op", "in", "out", "tag", "batch", "equals", "gradient", "mesh", "to_mesh", "mesh_dim", "same_on", "reason"});
constexpr auto keys_left_alone = std::to_array<std::string_view>({"description", "source"});

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

bool has_any(const std::vector<std::string_view>& keys, const auto& wanted) {
  return std::ranges::find_first_of(keys, wanted) != keys.end();
}

}  // namespace

/// Evaluates as it reads. There is a method for each level of precedence, loosest first.
class Indices::Parser {
 public:
  Parser(const Indices& indices, std::string_view text) : indices_(indices), text_(text), rest_(text) {}

  int64_t whole() {
    const int64_t value = disjunction();
    if (peek() == "/") fail(R"(divide with "//")");
    if (peek() == "=") fail(R"(compare with "==")");
    if (!peek().empty()) fail(fmt::format("{} is not expected there", in_quotes(peek())));
    return value;
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const { refuse("in {}, {}", in_quotes(text_), cause); }

  std::string_view peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    for (const std::string_view pair : {"//", "<=", ">=", "==", "!="}) {
      if (rest_.starts_with(pair)) return pair;
    }
    const auto length = static_cast<size_t>(std::ranges::find_if_not(rest_, is_word_letter) - rest_.begin());
    return rest_.substr(0, std::max<size_t>(length, 1));
  }
  std::string_view next() {
    const std::string_view token = peek();
    rest_.remove_prefix(token.size());
    return token;
  }
  bool takes(std::string_view token) { return peek() == token && !next().empty(); }
  void expect(std::string_view token) {
    if (!takes(token)) fail(fmt::format("{} is missing", in_quotes(token)));
  }

  /// Reads an operand whose value may not matter, in which case it may divide by zero.
  int64_t operand(int64_t (Parser::*level)(), bool matters) {
    constexpr int deepest = 64;
    if (++depth_ > deepest) fail("the parts are nested too deeply");
    const bool outer = std::exchange(matters_, matters_ && matters);
    const int64_t value = (this->*level)();
    matters_ = outer;
    --depth_;
    return value;
  }

  int64_t narrowed(__int128_t value) const {
    if (matters_ && (value > INT64_MAX || value < INT64_MIN)) fail("a value is past the limit of 64 bits");
    return static_cast<int64_t>(value);
  }

  int64_t disjunction() {
    int64_t value = conjunction();
    while (takes("or")) {
      const int64_t other = operand(&Parser::conjunction, value == 0);
      if (value == 0) value = other;
    }
    return value;
  }

  int64_t conjunction() {
    int64_t value = negation();
    while (takes("and")) {
      const int64_t other = operand(&Parser::negation, value != 0);
      if (value != 0) value = other;
    }
    return value;
  }

  int64_t negation() {
    return takes("not") ? static_cast<int64_t>(operand(&Parser::negation, true) == 0) : comparison();
  }

  int64_t comparison() {
    constexpr auto signs = std::to_array<std::string_view>({"<", "<=", ">", ">=", "==", "!="});
    int64_t left = sum();
    std::optional<bool> holds;
    while (std::ranges::count(signs, peek()) > 0) {
      const std::string_view sign = next();
      const int64_t right = operand(&Parser::sum, holds.value_or(true));
      const bool allows_order = sign == "!=" || sign[0] == (left < right ? '<' : '>');
      holds = holds.value_or(true) && (left == right ? sign.ends_with('=') && sign != "!=" : allows_order);
      left = right;
    }
    return holds ? static_cast<int64_t>(*holds) : left;
  }

  int64_t sum() {
    int64_t value = term();
    while (peek() == "+" || peek() == "-") {
      const __int128_t sign = next() == "+" ? 1 : -1;
      value = narrowed(value + (sign * term()));
    }
    return value;
  }

  int64_t term() {
    int64_t value = factor();
    while (peek() == "*" || peek() == "//" || peek() == "%") {
      const std::string_view sign = next();
      const __int128_t other = factor();
      if (sign == "*") {
        value = narrowed(value * other);
      } else if (other != 0) {
        const __int128_t remainder = ((value % other) + other) % other;
        value = narrowed(sign == "%" ? remainder : (value - remainder) / other);
      } else if (matters_) {
        fail("there is a division by zero");
      }
    }
    return value;
  }

  int64_t factor() {
    const std::string_view token = next();
    if (token == "-") return narrowed(-static_cast<__int128_t>(operand(&Parser::factor, true)));
    if (token == "(") {
      const int64_t value = operand(&Parser::disjunction, true);
      expect(")");
      return value;
    }
    if (token == "min" || token == "max" || token == "abs") return call(token);
    if (token.empty() || !is_word_letter(token[0])) fail("a number or an index is missing");
    if (std::isdigit(static_cast<unsigned char>(token[0])) != 0) {
      int64_t value = 0;
      const auto [end, error] = std::from_chars(token.begin(), token.end(), value);
      if (error != std::errc() || end != token.end())
        fail(fmt::format("{} is no integer of 64 bits", in_quotes(token)));
      return value;
    }
    for (const auto& [name, value] : indices_.named_) {
      if (name == token) return value;
    }
    std::vector<std::string> known;
    known.reserve(indices_.size());
    for (const auto& entry : indices_.named_) known.push_back(entry.first);
    fail(unknown_name("index", token, known));
  }

  int64_t call(std::string_view function) {
    expect("(");
    int64_t value = operand(&Parser::disjunction, true);
    while (function != "abs" && takes(",")) {
      const int64_t other = operand(&Parser::disjunction, true);
      value = function == "min" ? std::min(value, other) : std::max(value, other);
    }
    expect(")");
    return function == "abs" && value < 0 ? narrowed(-static_cast<__int128_t>(value)) : value;
  }

  const Indices& indices_;
  std::string_view text_;
  std::string_view rest_;
  bool matters_ = true;
  int depth_ = 0;
};

bool Indices::has(std::string_view name) const {
  return std::ranges::any_of(named_, [&](const auto& entry) { return entry.first == name; });
}

void Indices::push(const std::string& name, int64_t value) {
  if (name.empty() || !std::ranges::all_of(name, is_word_letter) ||
      std::isdigit(static_cast<unsigned char>(name[0])) != 0 || std::ranges::count(expression_words, name) > 0) {
    refuse(R"(an index has a plain name such as "m", not {})", in_quotes(name));
  }
  if (has(name)) refuse(R"({} is taken by a block around this one; name this one's "index")", in_quotes(name));
  named_.emplace_back(name, value);
}

int64_t Indices::evaluate(std::string_view expression) const { return Parser(*this, expression).whole(); }

int64_t Indices::evaluate(const Node& node) const {
  if (!node.is_string()) return node.is_bool() ? static_cast<int64_t>(node.as_bool()) : node.as_integer();
  std::string text = node.as_string();
  std::ranges::replace(text, '{', '(');
  std::ranges::replace(text, '}', ')');
  try {
    return evaluate(std::string_view(text));
  } catch (const Refusal& refusal) {
    node.fail(refusal.what() + remark());
  }
}

Node Indices::filled_into(const Node& step, bool is_strict) const {
  const auto starts_with_index = [&](std::string_view text) {
    const auto* first = std::ranges::find_if(text, is_word_letter);
    return has({first, std::find_if_not(first, text.end(), is_word_letter)});
  };
  const auto fill = [&](const std::string& text, const std::vector<std::string_view>& keys) -> ArgValue {
    if (has_any(keys, keys_left_alone)) return text;
    std::string filled;
    size_t done = 0;
    for (size_t close = text.find('}'); close != std::string::npos; close = text.find('}', close + 1)) {
      const size_t open = text.rfind('{', close);
      if (open == std::string::npos || open < done) continue;
      const std::string_view expression = std::string_view(text).substr(open + 1, close - open - 1);
      const bool is_number = open == 0 && close + 1 == text.size() && !has_any(keys, keys_of_names);
      int64_t value = 0;
      try {
        value = evaluate(expression);
      } catch (const Refusal&) {
        if (is_strict || is_number || starts_with_index(expression)) throw;
        continue;
      }
      if (is_number) return Scalar(value);
      filled.append(text, done, open - done).append(std::to_string(value));
      done = close + 1;
    }
    return filled.append(text, done);
  };
  return step.rewritten(fill, remark());
}

std::string Indices::remark() const {
  std::string text;
  for (const auto& [name, value] : named_)
    fmt::format_to(std::back_inserter(text), "{}{} = {}", text.empty() ? " (where " : ", ", name, value);
  return text.empty() ? text : text + ")";
}

}  // namespace shardsim::internal
