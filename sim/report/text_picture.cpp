#include <fmt/format.h>

#include <array>

#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"
#include "sim/report/pictures/block_map.hpp"

namespace shardsim::internal {
namespace {

std::string tinted(const std::string& text, int rank, const TextStyle& style) {
  // Pale entries of the 256-colour table. Their number is prime, so that strided ranks still differ.
  constexpr std::array<int, 11> tints{153, 223, 157, 218, 189, 229, 158, 216, 183, 151, 252};
  if (!style.colour || rank < 0) return text;
  return fmt::format("\x1b[30;48;5;{}m{}\x1b[0m", tints[rank % tints.size()], text);
}

std::string table_of(const BlockMap& map, const TextStyle& style) {
  const size_t columns = map.columns.size();
  size_t margin = 0;
  for (const std::string& row : map.rows) margin = std::max(margin, row.size());
  std::vector<size_t> widths;
  widths.reserve(columns);
  for (const std::string& column : map.columns) widths.push_back(column.size() + 2);
  for (size_t i = 0; i < map.blocks.size(); ++i) {
    widths[i % columns] = std::max(widths[i % columns], map.blocks[i].label.size() + 2);
  }
  const auto line = [&](std::string_view heading, const std::array<const char*, 3>& joints, const auto& cell) {
    std::string text = fmt::format("  {:>{}} {}", heading, margin, joints[0]);
    for (size_t column = 0; column < columns; ++column) text += cell(column) + joints[column + 1 < columns ? 1 : 2];
    return text.erase(text.find_last_not_of(' ') + 1) + "\n";
  };
  const auto dashes = [&](size_t column) { return fmt::format("{:─<{}}", "", widths[column]); };
  const auto centred = [&](std::string_view text, size_t column) {
    return fmt::format("{:^{}}", text, widths[column]);
  };

  std::string text = line("", {" ", " ", ""}, [&](size_t column) { return centred(map.columns[column], column); });
  for (size_t row = 0; row < map.rows.size(); ++row) {
    text += line("", row == 0 ? std::array{"┌", "┬", "┐"} : std::array{"├", "┼", "┤"}, dashes);
    text += line(map.rows[row], {"│", "│", "│"}, [&](size_t column) {
      const BlockMap::Block& block = map.blocks[row * columns + column];
      return tinted(centred(block.label.empty() ? "..." : block.label, column), block.first_rank, style);
    });
  }
  return text + line("", {"└", "┴", "┘"}, dashes);
}

}  // namespace

std::string text_picture(std::string_view caption, const BlockMap& map, const TextStyle& style) {
  std::string text = fmt::format("{}: {}\n", printable(caption), map.title);
  if (!map.blocks.empty()) text += table_of(map, style);
  for (const std::string& note : map.notes) text += fmt::format("  {}\n", printable(note));
  return text;
}

}  // namespace shardsim::internal
