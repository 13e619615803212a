#pragma once

#include <string>
#include <string_view>

namespace shardsim::internal {

/// A file's bytes as UTF-8 with no byte order mark. UTF-16 is known by its mark, or by the zero byte in its first
/// character. Refuses broken UTF-16.
std::string to_utf8(std::string bytes);

/// `text`, with U+FFFD for each byte that is no part of a UTF-8 character.
std::string valid_utf8(std::string_view text);

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

}  // namespace shardsim::internal
