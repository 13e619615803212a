// The bytes of a file, before they are a scenario: encodings, comments, trailing commas and the places of errors.
#include <nlohmann/json.hpp>

#include "sim/input/json/node.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace shardsim::internal;
  using nlohmann::json;
  const std::string text(reinterpret_cast<const char*>(data), size);
  std::string read;
  try {
    read = Node::parse(text, "fuzz.json").dump();
  } catch (const InputError& error) {
    if (!std::string_view(error.what()).starts_with("fuzz.json:")) throw;
    return 0;
  }
  const json ours = json::parse(read);
  // nlohmann/json takes a NUL for the end, and so the first letter of UTF-16 for the whole text.
  if (text.find('\0') == std::string::npos && json::accept(text) && json::parse(text) != ours) {
    throw std::logic_error("plain JSON was read as " + read);
  }
  return 0;
}
