#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardsim::internal {

/// Lower case, with no white space.
std::string folded(std::string_view text);

/// The parts of `text` between single spaces.
std::vector<std::string> words_of(std::string_view text);

/// `text`, with `by` in place of each `part`.
std::string replaced(std::string_view text, std::string_view part, std::string_view by);

/// A user's text in quotes, cut short if it would swamp a message.
std::string in_quotes(std::string_view text);

/// `unknown op "sofmax"; did you mean "softmax"?`, or a list of the choices where none is near.
std::string unknown_name(std::string_view what, std::string_view name, const std::vector<std::string>& known);
[[noreturn]] void refuse_unknown(std::string_view what, std::string_view name, const std::vector<std::string>& known);

/// "rank 2", or "ranks 0-3, 8"; a long list ends with a count of the rest.
std::string describe_ranks(std::vector<int> ranks);

/// "1.5 MiB".
std::string describe_bytes(double bytes);

}  // namespace shardsim::internal
