#include "core/layout/placement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <optional>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

constexpr std::array<std::string_view, 7> reduction_names{"sum", "avg", "max", "min", "product", "norm", "masked"};

using Words = std::vector<std::string_view>;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

bool opens(char letter) { return letter == '(' || letter == '['; }
bool closes(char letter) { return letter == ')' || letter == ']'; }

/// Cuts at the commas outside brackets. A last comma, as in Python's `(x,)`, adds nothing.
Words split_list(std::string_view text) {
  Words items;
  int64_t depth = 0;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (opens(text[i])) ++depth;
    if (closes(text[i])) --depth;
    if (text[i] == ',' && depth == 0) {
      items.push_back(text.substr(start, i - start));
      start = i + 1;
    }
  }
  if (start < text.size()) items.push_back(text.substr(start));
  return items;
}

bool is_bracketed(std::string_view text) {
  return text.size() >= 2 &&
         ((text.front() == '[' && text.back() == ']') || (text.front() == '(' && text.back() == ')'));
}

std::string_view inside(std::string_view text) { return text.substr(1, text.size() - 2); }

std::string without_quotes(std::string_view text) {
  std::string result = folded(text);
  std::erase_if(result, [](char letter) { return letter == '\'' || letter == '"'; });
  return result;
}

/// A placement in folded text, as `name(argument, key=argument)[turn]`.
class Spelling {
 public:
  explicit Spelling(std::string_view text) : text_(text) {
    if (const size_t open = text.rfind('['); text.ends_with(']') && open != std::string_view::npos && open > 0) {
      turn_ = inside(text.substr(open));
      text = text.substr(0, open);
    }
    name_ = text.substr(0, text.find('('));
    if (name_.size() < text.size()) {
      if (text.back() != ')') fail("it lacks its closing parenthesis");
      arguments_ = split_list(inside(text.substr(name_.size())));
    }
    if (name_.starts_with('_')) name_.remove_prefix(1);
  }

  Placement read() {
    Placement placement = read_named();
    if (turn_) {
      if (!placement.is_shard()) fail("only a shard has a place in the order of cuts");
      placement.turn = number<int>(turn_, "its place in the order of cuts, as in S(0)[1]");
      if (placement.turn < 0) fail("the order of cuts is counted from 0");
    }
    if (!arguments_.empty()) fail(fmt::format("it cannot take {}", in_quotes(arguments_.front())));
    return placement;
  }

 private:
  Placement read_named() {
    if (is_one_of(name_, {"r", "replicate"})) return Placement::replicate();
    if (is_one_of(name_, {"s", "shard", "stridedshard"})) return read_shard();
    if (is_one_of(name_, {"normpartial", "normp"})) {
      std::erase_if(arguments_, [](std::string_view word) { return word.starts_with("reduce_op="); });
      return read_norm();
    }
    if (is_one_of(name_, {"maskpartial", "maskp"})) {
      arguments_.clear();  // PyTorch prints the table's shape here, which the lookup itself knows.
      return Placement::partial(Reduction::Masked);
    }
    if (!is_one_of(name_, {"p", "partial"})) fail("expected R, S(dim), _S(dim, split_factor) or P(reduction)");
    const Reduction reduction = parse_reduction(take({"reduce_op"}).value_or("sum"));
    return reduction == Reduction::Norm ? read_norm() : Placement::partial(reduction);
  }

  Placement read_shard() {
    const int dim = number<int>(take({"dim"}), "a dimension, as in S(0)");
    if (!text_.starts_with('_') && name_ != "stridedshard") return Placement::shard(dim);
    const auto factor = number<int64_t>(take({"split_factor", "sf"}), "a split factor, as in _S(0, 2)");
    if (factor < 1) fail("a split factor is at least 1");
    return Placement::shard(dim, factor);
  }

  Placement read_norm() {
    const auto order = number<double>(take({"p", "ord", "norm_type"}), "an order, as in P(norm, 2)");
    if (std::isnan(order)) fail("the order of a norm is a number");
    return Placement::norm(order == 0 ? 0 : order);
  }

  /// The argument with one of `keys`, or else the first if it has no key.
  std::optional<std::string_view> take(std::initializer_list<std::string_view> keys) {
    for (auto argument = arguments_.begin(); argument != arguments_.end(); ++argument) {
      const std::string_view word = *argument;
      const size_t equals = word.find('=');
      const bool keyed = equals != std::string_view::npos;
      if (keyed && !is_one_of(word.substr(0, equals), keys)) continue;
      arguments_.erase(argument);
      return keyed ? word.substr(equals + 1) : word;
    }
    return std::nullopt;
  }

  template <class T>
  T number(std::optional<std::string_view> word, std::string_view wanted) const {
    T value{};
    if (word) {
      const auto [end, error] = std::from_chars(word->begin(), word->end(), value);
      const std::string_view rest(end, word->end());
      if (error == std::errc() && (rest.empty() || (std::is_integral_v<T> && rest == ".0"))) return value;
    }
    fail(fmt::format("it needs {}", wanted));
  }

  [[noreturn]] void fail(std::string_view cause) const { refuse("bad placement {}: {}", in_quotes(text_), cause); }

  std::string_view text_;
  std::string_view name_;
  Words arguments_;
  std::optional<std::string_view> turn_;
};

Placements read_list(std::string_view text) {
  Placements placements;
  for (const std::string_view item : split_list(is_bracketed(text) ? inside(text) : text)) {
    placements.push_back(Spelling(item).read());
  }
  if (placements.empty()) refuse("expected a placement, such as R, S(0) or P(sum)");
  return placements;
}

std::vector<Placements> read_side(std::string_view text) {
  std::vector<Placements> side;
  for (const std::string_view item : split_list(text)) {
    if (std::ranges::any_of(side.emplace_back(read_list(item)), &Placement::has_turn)) {
      refuse("a rule takes no order of cuts, as {} has: it holds for any order that its tensors share",
             to_string(side.back()));
    }
  }
  return side;
}

void append_side(std::string& text, const std::vector<Placements>& side) {
  for (const Placements& placements : side) {
    if (&placements != side.data()) text += ", ";
    text += placements.size() == 1 ? to_string(placements.front()) : to_string(placements);
  }
}

}  // namespace

std::string_view name_of(Reduction reduction) { return reduction_names[static_cast<size_t>(reduction)]; }

std::string to_string(const Placement& placement) {
  if (placement.is_replicate()) return "R";
  if (placement.is_partial(Reduction::Norm)) return fmt::format("P(norm, {})", placement.order);
  if (placement.is_partial()) return "P(" + std::string(name_of(placement.reduction)) + ")";
  const std::string turn = placement.has_turn() ? fmt::format("[{}]", placement.turn) : "";
  if (placement.split_factor == 1) return "S(" + std::to_string(placement.dim) + ")" + turn;
  return fmt::format("_S({}, {}){}", placement.dim, placement.split_factor, turn);
}

void check_turns(const Placements& placements) {
  const auto counts_from_end = [](const Placement& one) { return one.is_shard() && one.dim < 0; };
  const auto counts_from_start = [](const Placement& one) { return one.is_shard() && one.dim >= 0; };
  if (std::ranges::any_of(placements, counts_from_end) && std::ranges::any_of(placements, counts_from_start)) return;
  for (const Placement& ordered : placements) {
    if (!ordered.has_turn()) continue;
    std::vector<int> turns;
    for (const Placement& other : placements) {
      if (other.is_shard() && other.dim == ordered.dim) turns.push_back(other.turn);
    }
    std::vector<int> wanted(turns.size());
    std::iota(wanted.begin(), wanted.end(), 0);
    if (std::ranges::is_permutation(turns, wanted)) continue;
    refuse("bad order of cuts in {}: dimension {} is cut {} time(s), so its shards need [{}], one each",
           to_string(placements), ordered.dim, turns.size(), fmt::join(wanted, "], ["));
  }
}

std::string to_string(const Placements& placements) {
  std::vector<std::string> words(placements.size());
  std::ranges::transform(placements, words.begin(), [](const Placement& placement) { return to_string(placement); });
  return fmt::format("[{}]", fmt::join(words, ", "));
}

std::string to_string(const Rule& rule) {
  std::string text;
  append_side(text, rule.inputs);
  text += " -> ";
  append_side(text, rule.outputs);
  return text;
}

Reduction parse_reduction(std::string_view text) {
  const std::string plain = without_quotes(text);
  const std::string_view word = std::string_view(plain).substr(plain.rfind('.') + 1);  // As in ReduceOp.SUM.
  if (word == "mean") return Reduction::Avg;
  if (word == "prod") return Reduction::Product;
  const auto* found = std::ranges::find(reduction_names, word);
  if (found == reduction_names.end()) {
    refuse_unknown("reduction", text, {reduction_names.begin(), reduction_names.end()});
  }
  return static_cast<Reduction>(found - reduction_names.begin());
}

Placement parse_placement(std::string_view text) {
  const Placements placements = read_list(without_quotes(text));
  if (placements.size() != 1) refuse("expected one placement, but {} holds {}", in_quotes(text), placements.size());
  return placements.front();
}

Placements parse_placements(std::string_view text) {
  Placements placements = read_list(without_quotes(text));
  check_turns(placements);
  return placements;
}

Rule parse_rule(std::string_view text) {
  const std::string plain = without_quotes(text);
  const std::string_view view = plain;
  for (const std::string_view arrow : {"->", "→"}) {
    const size_t at = view.find(arrow);
    if (at == std::string_view::npos) continue;
    Rule rule{read_side(view.substr(0, at)), read_side(view.substr(at + arrow.size()))};
    if (!rule.inputs.empty() && !rule.outputs.empty()) return rule;
  }
  refuse("bad rule {}: expected placements on both sides of an arrow, as in \"S(0), R -> S(0)\"", in_quotes(text));
}

}  // namespace shardsim::internal
