#include "sim/input/json/encoding.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/base/errors.hpp"

namespace shardsim::internal {
namespace {

/// The first code point that takes 1, 2, 3 and 4 bytes, and the first that does not exist.
constexpr std::array<uint32_t, 5> first_of_length{0, 0x80, 0x800, 0x10000, 0x110000};

bool is_surrogate(uint32_t code) { return (code >> 11U) == (0xD800U >> 11U); }

void append_utf8(std::string& text, uint32_t code) {
  uint32_t following = 0;
  while (code >= first_of_length[following + 1]) ++following;
  const uint32_t lead = following == 0 ? 0 : 0xFF80U >> following;
  text += static_cast<char>(lead | code >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80U | (code >> (6 * following) & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) refuse("the file looks like UTF-16, but has an odd number of bytes");
  size_t at = 0;
  const auto next = [&]() -> uint32_t {
    if (at == bytes.size()) return 0;
    const uint32_t first = static_cast<unsigned char>(bytes[at++]);
    const uint32_t second = static_cast<unsigned char>(bytes[at++]);
    return big_endian ? first << 8U | second : second << 8U | first;
  };
  std::string text;
  while (at < bytes.size()) {
    uint32_t code = next();
    if (is_surrogate(code)) {
      const uint32_t low = next();
      if (code >= 0xDC00 || low < 0xDC00 || !is_surrogate(low)) refuse("the file holds broken UTF-16");
      code = 0x10000 + ((code & 0x3FFU) << 10U | (low & 0x3FFU));
    }
    append_utf8(text, code);
  }
  return text;
}

/// The bytes in the character that starts `text`; 0 if none does.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!continues_character(byte)) return 0;
    code = code << 6U | (static_cast<unsigned char>(byte) & 0x3FU);
  }
  return code >= first_of_length[length - 1] && code < first_of_length[length] && !is_surrogate(code) ? length : 0;
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.size() >= 2) {
    if (bytes.starts_with("\xFE\xFF") || bytes[0] == 0) {
      bytes = from_utf16(bytes, true);
    } else if (bytes.starts_with("\xFF\xFE") || bytes[1] == 0) {
      bytes = from_utf16(bytes, false);
    }
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

std::string valid_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const size_t length = character_length(text);
    result += length == 0 ? "\xEF\xBF\xBD" : text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace shardsim::internal
