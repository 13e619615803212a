#include "sim/input/safetensors.hpp"

#include <array>
#include <bit>
#include <filesystem>
#include <fstream>

#include "core/base/text.hpp"
#include "core/tensor/host_device.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

Tensor read_safetensor(const Node& file, const std::string& key, const Dims& shape, DType dtype) {
  constexpr int64_t longest_header = 100'000'000;
  const std::filesystem::path path = std::filesystem::path(file.file()).parent_path() / file.as_string();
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
  const Node header = Node::parse(std::move(text), path.string());
  const std::optional<Node> entry = header.find(key);
  if (!entry) {
    std::vector<std::string> known;
    for (const auto& member : header.members()) known.push_back(member.first);
    file.fail(fmt::format("in {}: {}", name, unknown_name("tensor", key, known)));
  }
  const Dims stored = read_shape(entry->at("shape"));
  if (entry->at("dtype").as_string() != facts_of(dtype).safetensors_name || !(stored == shape)) {
    file.fail(fmt::format("{} in {} is {} {}, not {} {}", in_quotes(key), name, entry->at("dtype").dump(),
                          to_string(stored), name_of(dtype), to_string(shape)));
  }
  const std::vector<Node> offsets = entry->at("data_offsets").items();
  const int64_t bytes = product(shape) * size_of(dtype);
  if (offsets.size() != 2 || offsets[1].as_integer(0, INT64_MAX) > rest - header_size ||
      offsets[1].as_integer() - offsets[0].as_integer(0, INT64_MAX) != bytes) {
    file.fail(fmt::format("{} is cut short, or does not hold all of {}", name, in_quotes(key)));
  }
  Tensor tensor = Tensor::empty(shape, dtype, serial_host());
  stream.seekg(offsets[0].as_integer(), std::ios::cur);
  if (bytes > 0 && !stream.read(tensor.data<char>(), bytes)) file.fail(fmt::format("cannot read {}", name));
  if (dtype == DType::Bool) {
    for (uint8_t& byte : std::span(tensor.data<uint8_t>(), bytes)) byte = byte != 0 ? 1 : 0;
  }
  return tensor;
}

}  // namespace shardsim::internal
