#pragma once

#include <filesystem>
#include <map>
#include <unordered_map>

#include "sim/input/json/node.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// The path that a tensor's "file" names, which is relative to the scenario's own.
inline std::filesystem::path stored_path(const Node& file) {
  return std::filesystem::path(file.file()).parent_path() / file.as_string();
}

/// Finds tensors in safetensors files. It reads each file's header once, and none of the data.
class SafetensorsIndex {
 public:
  /// The tensor called `key`, in the file that `file` names, relative to the scenario's own. Throws InputError unless
  /// it is there, whole, with this shape and dtype.
  fill::Stored find(const Node& file, const std::string& key, const Dims& shape, DType dtype);

 private:
  struct Header {
    std::unordered_map<std::string, Node> entries;
    int64_t data_start;
    int64_t data_bytes;
  };

  const Header& header_of(const Node& file, const std::filesystem::path& path);

  std::map<std::filesystem::path, Header> headers_;
};

}  // namespace shardsim::internal
