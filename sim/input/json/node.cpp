#include "sim/input/json/node.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/base/random.hpp"
#include "core/base/text.hpp"
#include "sim/input/json/document.hpp"
#include "sim/input/json/output.hpp"

namespace shardsim::internal {
namespace {

using Type = Node::Document::Type;

[[noreturn]] void fail_expecting(const Node& node, std::string_view wanted) {
  if (node.is_array()) node.fail(fmt::format("expected {}, not a list", wanted));
  if (node.is_object()) node.fail(fmt::format("expected {}, not an object", wanted));
  node.fail(fmt::format("expected {}, not {}", wanted, node.is_string() ? in_quotes(node.as_string()) : node.dump()));
}

std::shared_ptr<Node::Document> document_of(Type type, int64_t payload, std::string name) {
  auto document = std::make_shared<Node::Document>();
  document->file = std::move(name);
  document->values.push_back({.type = type, .end = 1, .payload = payload});
  return document;
}

Json json_of(const Node& node) {
  if (node.is_null()) return nullptr;
  if (node.is_string()) return node.as_string();
  if (node.is_object()) {
    Json object = Json::object();
    for (const auto& [key, value] : node.members()) object[key] = json_of(value);
    return object;
  }
  if (!node.is_array()) return node.as_scalar();
  Json list = Json::array();
  for (const Node& item : node.items()) list.push_back(json_of(item));
  return list;
}

}  // namespace

Node Node::of(const ArgValue& value, std::string name) {
  if (const auto* integers = std::get_if<Integers>(&value)) {
    std::vector<Node> items;
    for (const int64_t integer : *integers) items.push_back(of(Scalar(integer)));
    return list(items, std::move(name));
  }
  const std::shared_ptr<Document> document = document_of(Type::Null, 0, std::move(name));
  Document::Entry& entry = document->values[0];
  if (const auto* word = std::get_if<std::string>(&value)) {
    entry.type = Type::String;
    document->strings.push_back(*word);
  } else if (const auto* scalar = std::get_if<Scalar>(&value)) {
    entry.type = scalar->dtype() == DType::Bool ? Type::Bool
                 : is_floating(scalar->dtype()) ? Type::Float
                                                : Type::Integer;
    entry.payload = entry.type == Type::Float ? std::bit_cast<int64_t>(scalar->real()) : scalar->integer();
  }
  return {document, 0};
}

Node Node::list(const std::vector<Node>& items, std::string name) {
  const std::shared_ptr<Document> document = document_of(Type::Array, 0, std::move(name));
  for (const Node& item : items) document->append(item, "");
  return {document, 0};
}

Node Node::object(const Members& members, std::string name) {
  const std::shared_ptr<Document> document = document_of(Type::Object, 0, std::move(name));
  for (const auto& [key, value] : members) {
    if (Node(document, 0).find(key)) document->fail(0, "", fmt::format("key {} is repeated", in_quotes(key)));
    document->append(value, key);
  }
  return {document, 0};
}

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

Node::Members Node::members() const {
  if (!is_object()) fail_expecting(*this, "an object");
  Members result;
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
    if (const std::optional<Node>& original = document_->original)
      Node(original->document_, original->index_ + index_).allow_keys(keys);
    document_->fail(document_->values[value.index_].key_offset, document_->path_of(index_),
                    unknown_name("key", key, {keys.begin(), keys.end()}));
  }
}

const std::string& Node::file() const { return document_->file; }
size_t Node::size() const { return document_->values[index_].end - index_; }

Origin Node::origin() const {
  const std::optional<Node>& original = document_->original;
  return original ? Origin(original->document_, original->index_ + index_) : Origin(document_, index_);
}

Node Node::rewritten(const Rewrite& rewrite, std::string remark) const {
  const auto copy = std::make_shared<Document>();
  copy->append(*this, "");
  copy->file = document_->file;
  copy->original = *this;
  copy->remark = std::move(remark);
  std::vector<std::string_view> keys;
  for (size_t i = 0; i < copy->values.size(); ++i) {
    Document::Entry& entry = copy->values[i];
    if (entry.type != Type::String) continue;
    keys.clear();
    for (size_t place = i; place != 0; place = copy->values[place].parent) {
      if (copy->values[copy->values[place].parent].type == Type::Object)
        keys.insert(keys.begin(), copy->strings[copy->values[place].key]);
    }
    std::string& text = copy->strings[entry.payload];
    ArgValue value = Node(copy, i).blame([&] { return rewrite(text, keys); });
    if (const auto* number = std::get_if<Scalar>(&value)) {
      entry.type = Type::Integer;
      entry.payload = number->integer();
    } else {
      text = std::get<std::string>(std::move(value));
    }
  }
  return {copy, 0};
}

std::string Node::dump() const { return on_one_line(json_of(*this)); }

uint64_t Node::hash() const {
  const auto& values = document_->values;
  uint64_t hash = 0;
  for (size_t i = index_; i < values[index_].end; ++i) {
    const Document::Entry& value = values[i];
    hash = mix(mix(hash, static_cast<uint64_t>(value.type)), value.end - i);
    if (i > index_ && values[value.parent].type == Type::Object) hash = mix(hash, document_->strings[value.key]);
    hash = value.type == Type::String ? mix(hash, document_->strings[value.payload]) : mix(hash, value.payload);
  }
  return hash;
}

void Node::fail(std::string_view cause) const { origin().fail(std::string(cause) + document_->remark); }

}  // namespace shardsim::internal
