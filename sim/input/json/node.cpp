#include "sim/input/json/node.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/base/text.hpp"
#include "sim/input/json/document.hpp"
#include "sim/input/json/writer.hpp"

namespace shardsim::internal {
namespace {

using Type = Node::Document::Type;

[[noreturn]] void fail_expecting(const Node& node, std::string_view wanted) {
  if (node.is_array()) node.fail(fmt::format("expected {}, not a list", wanted));
  if (node.is_object()) node.fail(fmt::format("expected {}, not an object", wanted));
  node.fail(fmt::format("expected {}, not {}", wanted, node.is_string() ? in_quotes(node.as_string()) : node.dump()));
}

}  // namespace

bool Node::is_null() const { return document_->values[index_].type == Type::Null; }
bool Node::is_bool() const { return document_->values[index_].type == Type::Bool; }
bool Node::is_string() const { return document_->values[index_].type == Type::String; }
bool Node::is_array() const { return document_->values[index_].type == Type::Array; }
bool Node::is_object() const { return document_->values[index_].type == Type::Object; }
bool Node::is_number() const {
  const Type type = document_->values[index_].type;
  return type == Type::Integer || type == Type::Float;
}

bool Node::as_bool() const {
  if (!is_bool()) fail_expecting(*this, "true or false");
  return document_->values[index_].payload != 0;
}

int64_t Node::as_integer() const {
  if (!is_number()) fail_expecting(*this, "an integer");
  const Scalar value = as_scalar();
  if (value.dtype() == DType::Float64) {
    if (std::trunc(value.real()) != value.real()) fail_expecting(*this, "an integer");
    if (std::abs(value.real()) >= 0x1p63) fail_expecting(*this, "an integer within the limit of 64 bits");
  }
  return value.integer();
}

int64_t Node::as_integer(int64_t low, int64_t high) const {
  const int64_t value = as_integer();
  if (value < low || value > high) fail_expecting(*this, fmt::format("an integer from {} to {}", low, high));
  return value;
}

std::optional<Scalar> Node::scalar() const {
  const Document::Entry& value = document_->values[index_];
  if (value.type == Type::Bool) return Scalar(value.payload != 0);
  if (value.type == Type::Integer) return Scalar(value.payload);
  if (value.type == Type::Float) return Scalar(std::bit_cast<double>(value.payload));
  if (value.type != Type::String) return std::nullopt;
  const std::string word = folded(as_string());
  if (word == "nan") return Scalar(std::numeric_limits<double>::quiet_NaN());
  if (word == "inf" || word == "+inf" || word == "infinity") return Scalar(std::numeric_limits<double>::infinity());
  if (word == "-inf" || word == "-infinity") return Scalar(-std::numeric_limits<double>::infinity());
  return std::nullopt;
}

Scalar Node::as_scalar() const {
  if (const std::optional<Scalar> value = scalar()) return *value;
  fail_expecting(*this, R"(a number, a bool, "inf", "-inf" or "nan")");
}

const std::string& Node::as_string() const {
  if (!is_string()) fail_expecting(*this, "a string");
  return document_->strings[document_->values[index_].payload];
}

std::vector<Node> Node::items() const {
  if (!is_array()) return {*this};
  std::vector<Node> result;
  const auto& values = document_->values;
  for (size_t i = index_ + 1; i < values[index_].end; i = values[i].end) result.push_back({document_, i});
  return result;
}

std::vector<std::pair<std::string, Node>> Node::members() const {
  if (!is_object()) fail_expecting(*this, "an object");
  std::vector<std::pair<std::string, Node>> result;
  const auto& values = document_->values;
  for (size_t i = index_ + 1; i < values[index_].end; i = values[i].end) {
    result.emplace_back(document_->strings[values[i].key], Node(document_, i));
  }
  return result;
}

std::optional<Node> Node::find(std::string_view key) const {
  if (!is_object()) fail_expecting(*this, "an object");
  const auto& values = document_->values;
  for (size_t i = index_ + 1; i < values[index_].end; i = values[i].end) {
    if (document_->strings[values[i].key] == key) return Node(document_, i);
  }
  return std::nullopt;
}

Node Node::at(std::string_view key) const {
  if (std::optional<Node> found = find(key)) return *std::move(found);
  fail(fmt::format("the key {} is missing", in_quotes(key)));
}

void Node::allow_keys(const std::vector<std::string_view>& keys) const {
  for (const auto& [key, value] : members()) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    document_->fail(document_->values[value.index_].key_offset, path(),
                    unknown_name("key", key, {keys.begin(), keys.end()}));
  }
}

const std::string& Node::file() const { return document_->file; }
int Node::line() const { return document_->line_of(document_->values[index_].offset); }
std::string Node::path() const { return document_->path_of(index_); }

std::string Node::dump() const {
  if (is_null()) return "null";
  if (is_string()) return json_quote(as_string());
  if (is_object()) {
    JsonMembers dumped;
    for (const auto& [key, value] : members()) dumped.emplace_back(key, value.dump());
    return json_object(dumped);
  }
  if (!is_array()) return json_scalar(as_scalar());
  std::vector<std::string> dumped;
  for (const Node& item : items()) dumped.push_back(item.dump());
  return json_array(dumped);
}

void Node::fail(std::string_view cause) const { document_->fail(document_->values[index_].offset, path(), cause); }

}  // namespace shardsim::internal
