#include "sim/input/safetensors.hpp"

#include <fstream>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {

const SafetensorsIndex::Header& SafetensorsIndex::header_of(const Node& file, const std::filesystem::path& path) {
  constexpr int64_t longest_header = 100'000'000;
  if (const auto known = headers_.find(path); known != headers_.end()) return known->second;
  const std::string name = in_quotes(file.as_string());
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error) file.fail(fmt::format("cannot read {}: {}", name, error.message()));

  std::ifstream stream(path, std::ios::binary);
  int64_t header_size = 0;
  stream.read(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const int64_t rest = size - static_cast<int64_t>(sizeof header_size);
  if (!stream || header_size < 2 || header_size > std::min(rest, longest_header)) {
    file.fail(fmt::format("{} is not a safetensors file", name));
  }
  std::string text(header_size, ' ');
  stream.read(text.data(), header_size);
  const Node::Members members = Node::parse(std::move(text), path.string()).members();
  const int64_t data_bytes = rest - header_size;
  return headers_[path] = {{members.begin(), members.end()}, size - data_bytes, data_bytes};
}

fill::Stored SafetensorsIndex::find(const Node& file, const std::string& key, const Dims& shape, DType dtype) {
  const std::filesystem::path path = stored_path(file);
  const Header& header = header_of(file, path);
  const std::string name = in_quotes(file.as_string());
  const auto found = header.entries.find(key);
  if (found == header.entries.end()) {
    std::vector<std::string> known;
    known.reserve(header.entries.size());
    for (const auto& member : header.entries) known.push_back(member.first);
    std::ranges::sort(known);
    file.fail(fmt::format("in {}: {}", name, unknown_name("tensor", key, known)));
  }
  const Node& entry = found->second;
  const Dims stored = read_shape(entry.at("shape"));
  if (entry.at("dtype").as_string() != facts_of(dtype).safetensors_name || !(stored == shape)) {
    file.fail(fmt::format("{} in {} is {} {}, not {} {}", in_quotes(key), name, entry.at("dtype").dump(),
                          to_string(stored), name_of(dtype), to_string(shape)));
  }
  const std::vector<Node> offsets = entry.at("data_offsets").items();
  if (offsets.size() != 2 || offsets[1].as_integer(0, INT64_MAX) > header.data_bytes ||
      offsets[1].as_integer() - offsets[0].as_integer(0, INT64_MAX) != product(shape) * size_of(dtype)) {
    file.fail(fmt::format("{} is cut short, or does not hold all of {}", name, in_quotes(key)));
  }
  return {path, header.data_start + offsets[0].as_integer()};
}

}  // namespace shardsim::internal
