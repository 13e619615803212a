#include "core/base/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "core/base/errors.hpp"

namespace shardsim::internal {
namespace {

constexpr size_t longest_quote = 80;
/// Text that is copied from a web page or a chat often has it.
constexpr std::string_view no_break_space = "\xC2\xA0";

/// Two neighbours that change places are one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> rows(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(rows[0].begin(), rows[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    rows[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      size_t& edits = rows[i][j];
      edits = std::min({rows[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), rows[i - 1][j] + 1, rows[i][j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        edits = std::min(edits, rows[i - 2][j - 2] + 1);
      }
    }
  }
  return rows.back().back();
}

/// How many slips of the hand a name of this length may hold and still be known.
size_t most_slips(size_t length) { return length < 2 ? 0 : std::max<size_t>(1, (length + 1) / 4); }

}  // namespace

std::string folded(std::string_view text) {
  std::string result;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0) result += static_cast<char>(std::tolower(letter));
    if (result.ends_with(no_break_space)) result.resize(result.size() - no_break_space.size());
  }
  return result;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const size_t length = words.emplace_back(text.substr(0, text.find(' '))).size();
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

std::string replaced(std::string_view text, std::string_view part, std::string_view by) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    result.append(text.substr(0, at)).append(by);
    text.remove_prefix(at + part.size());
  }
  return result.append(text);
}

std::string in_quotes(std::string_view text) {
  size_t cut = std::min(text.size(), longest_quote);
  // Not inside a UTF-8 sequence.
  while (cut > 0 && cut < text.size() && (static_cast<unsigned char>(text[cut]) & 0xC0U) == 0x80U) --cut;
  std::string result = "\"";
  // A zero byte would end an exception's message.
  for (const char letter : text.substr(0, cut)) result += letter == '\0' ? "\\u0000" : std::string(1, letter);
  return result + (cut < text.size() ? "...\"" : "\"");
}

std::string unknown_name(std::string_view what, std::string_view name, const std::vector<std::string>& known) {
  const std::string start = fmt::format("unknown {} {}", what, in_quotes(name));
  if (known.empty()) return start + "; there are none here";
  const std::string wanted = folded(name.substr(0, longest_quote));
  const auto distance = [&](const std::string& other) {
    return edit_distance(wanted, folded(other.substr(0, longest_quote)));
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= most_slips(wanted.size())) {
    return fmt::format("{}; did you mean {}?", start, in_quotes(nearest));
  }
  constexpr size_t longest_list = 24;
  if (known.size() > longest_list) return fmt::format("{}; none of the {} known names is near it", start, known.size());
  std::vector<std::string> choices(known.size());
  std::ranges::transform(known, choices.begin(), in_quotes);
  return fmt::format("{}; expected one of {}", start, fmt::join(choices, ", "));
}

void refuse_unknown(std::string_view what, std::string_view name, const std::vector<std::string>& known) {
  throw Refusal(unknown_name(what, name, known));
}

std::string describe_ranks(std::vector<int> ranks) {
  constexpr size_t most_ranges = 8;
  std::ranges::sort(ranks);
  std::vector<std::string> ranges;
  size_t next = 0;
  while (next < ranks.size() && ranges.size() < most_ranges) {
    const int first = ranks[next++];
    while (next < ranks.size() && ranks[next] <= ranks[next - 1] + 1) ++next;
    const int last = ranks[next - 1];
    ranges.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  const std::string rest = next < ranks.size() ? fmt::format(" and {} more", ranks.size() - next) : "";
  return fmt::format("{} {}{}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(ranges, ", "), rest);
}

std::string describe_bytes(double bytes) {
  constexpr std::array<std::string_view, 6> units{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.4g} {}", bytes, units[unit]);
}

}  // namespace shardsim::internal
