// Changes scenarios as JSON, with the schema's words and the ops' own arguments. Changed bytes seldom get past the
// parser.
#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/base/random.hpp"
#include "core/ops/registry.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace shardsim::internal {
namespace {

using Json = nlohmann::ordered_json;

constexpr int deepest_nesting = 16;

/// A value, and the nearest key above it.
struct Place {
  Json* value;
  std::string_view key;
};

void add_places(Json& value, std::string_view key, std::vector<Place>& places) {
  places.push_back({&value, key});
  if (!value.is_structured()) return;
  // A long list is data, whose elements would crowd out every other place.
  size_t left = value.is_array() && !value.empty() && value[0].is_number() ? 4 : value.size();
  for (auto item = value.begin(); item != value.end() && left-- > 0; ++item) {
    add_places(*item, value.is_object() ? item.key() : key, places);
  }
}

std::vector<Place> places_in(Json& root) {
  std::vector<Place> places;
  add_places(root, "", places);
  return places;
}

/// Discarded if it is not JSON, or nests so deeply that copying it could overflow the stack.
Json read(const uint8_t* data, size_t size) {
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth <= deepest_nesting;
  };
  return Json::parse(data, data + size, is_shallow, false);
}

size_t write(const Json& root, uint8_t* data, size_t most) {
  const std::string text = root.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (text.size() > most) return 0;
  std::ranges::copy(text, data);
  return text.size();
}

/// From the schema: each object's keys, and each list of choices or examples.
struct Vocabulary {
  Vocabulary() {
    Json schema = Json::parse(std::ifstream(SHARDSIM_SOURCE_DIR "/scenarios/scenario.schema.json"));
    for (const auto& [value, key] : places_in(schema)) {
      if (value->is_array() && (key == "enum" || key == "examples")) choices.emplace_back(*value);
      if (key != "properties" || !value->is_object() || value->empty()) continue;
      std::vector<std::string>& names = keys.emplace_back();
      for (const auto& member : value->items()) names.push_back(member.key());
    }
  }

  std::vector<std::vector<std::string>> keys;
  std::vector<std::vector<Json>> choices;
};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  /// Puts a part of `donor`, which may be `root` itself, under the same key in `root`.
  void graft(Json& root, Json donor) {
    const Place target = random_.pick(places_in(root));
    std::vector<Place> sources = places_in(donor);
    std::erase_if(sources, [&](const Place& source) {
      return source.key != target.key || source.value->type() != target.value->type();
    });
    if (sources.empty()) return;
    const Json& source = *random_.pick(sources).value;
    if (!source.is_structured() || source.empty() || random_.one_in(2)) {
      *target.value = source;
    } else if (const auto item = any_item(source); source.is_object()) {
      (*target.value)[item.key()] = *item;
    } else {
      target.value->insert(target.value->begin() + random_.between(0, std::ssize(*target.value)), *item);
    }
  }

  void mutate(Json& root) {
    // One scenario runs faster than a file of them.
    if (root.is_array() && !root.empty()) root = Json(*any_item(root));
    const std::vector<Place> places = places_in(root);
    Json& value = *random_.pick(places).value;
    if (random_.one_in(8)) return graft(root, root);
    if (random_.one_in(4)) return change_a_call(places);
    if (random_.one_in(16)) {
      value = random_.one_in(2) ? Json::array({value}) : anything();
    } else if (value.is_structured()) {
      change_members(value);
    } else if (value.is_string()) {
      value = word_like(value);
    } else {
      value = random_.one_in(8) ? number() : Json(integer());
    }
  }

 private:
  Json::const_iterator any_item(const Json& list) { return std::next(list.begin(), random_.below(std::ssize(list))); }

  /// Small, or so large that it is at an edge: those between would only take long.
  int64_t integer() {
    if (!random_.one_in(3)) return random_.between(-2, 7);
    if (random_.one_in(3)) return random_.pick(std::array{INT64_MIN, INT64_MIN + 1, INT64_MAX - 1, INT64_MAX});
    const int64_t edge = (int64_t{1} << random_.pick(std::array{26, 31, 32, 40, 48, 52, 62})) + random_.between(-1, 1);
    return random_.one_in(4) ? -edge : edge;
  }

  Json number() {
    static const std::vector<Json> odd{0.5, -0.0, 2.0, 1e-320, 1e30, -1e308, "inf", "-inf", "nan", true, false};
    return random_.one_in(2) ? Json(integer()) : random_.pick(odd);
  }

  Json integers() {
    Json list = Json::array();
    for (int64_t count = random_.below(random_.one_in(16) ? 14 : 4); count > 0; --count) list.push_back(integer());
    return list;
  }

  Json anything() {
    switch (random_.below(5)) {
      case 0:
        return integers();
      case 1:
        return random_.pick(random_.pick(vocabulary().choices));
      case 2:
        return random_.one_in(2) ? Json() : Json::object();
      default:
        return number();
    }
  }

  Json word_like(const Json& word) {
    const auto& text = word.get_ref<const std::string&>();
    if (text.find("S(") != std::string::npos && text.find("->") == std::string::npos && random_.one_in(3)) {
      const int64_t dim = random_.between(-2, 2);
      return fmt::format("_S({}, {})", dim, integer());
    }
    for (const std::vector<Json>& choices : vocabulary().choices) {
      if (std::ranges::count(choices, word) > 0) return random_.pick(choices);
    }
    return anything();
  }

  void change_members(Json& value) {
    if (!value.empty() && random_.one_in(2)) {
      value.erase(std::next(value.begin(), random_.below(std::ssize(value))));
    } else if (value.is_array()) {
      value.push_back(value.empty() ? anything() : Json(*any_item(value)));
    } else {
      std::vector<const std::vector<std::string>*> fitting;
      for (const std::vector<std::string>& keys : vocabulary().keys) {
        const auto is_listed = [&](const auto& member) { return std::ranges::count(keys, member.first) > 0; };
        if (std::ranges::all_of(value.get_ref<Json::object_t&>(), is_listed)) fitting.push_back(&keys);
      }
      if (!fitting.empty()) value[random_.pick(*random_.pick(fitting))] = anything();
    }
  }

  Json argument(const Param& param) {
    switch (param.type) {
      case Param::Type::Integer:
        return integer();
      case Param::Type::Integers:
      case Param::Type::IntegerOrIntegers:
        return random_.one_in(3) ? Json(integer()) : integers();
      case Param::Type::Flag:
        return random_.one_in(2);
      case Param::Type::Word:
        return random_.pick(param.choices);
      case Param::Type::Text:
        return random_.pick(std::array{"ij,jk->ik", "...i,...i", "ii", "i->ii", "ij->", "...,...->...", "a.b", ""});
      case Param::Type::DType:
        return word_like("float32");
      default:
        return number();
    }
  }

  /// Gives a call other arguments that are of the right types, and often another op.
  void change_a_call(std::vector<Place> places) {
    std::erase_if(places, [](const Place& place) { return !place.value->contains("op"); });
    if (places.empty()) return;
    Json& call = *random_.pick(places).value;
    static const Registry registry;
    static const std::vector<std::string> names = registry.names();
    std::shared_ptr<const Op> op = call["op"].is_string() ? registry.find(call["op"].get<std::string>()) : nullptr;
    if (!op || op->params.empty() || random_.one_in(2)) op = registry.get(random_.pick(names));
    call["op"] = op->name;
    call.erase("expect");
    call["args"] = Json::object();
    for (const Param& param : op->params) {
      if (!param.fallback || random_.one_in(2)) call["args"][param.name] = argument(param);
    }
    for (const char* key : {"in", "inputs"}) {
      if (!call.contains(key) || !call[key].is_array() || call[key].empty()) continue;
      Json& operands = call[key];
      while (std::ssize(operands) > op->most_operands) operands.erase(operands.size() - 1);
      while (std::ssize(operands) < op->least_operands) operands.push_back(Json(*any_item(operands)));
    }
  }

  static const Vocabulary& vocabulary() {
    static const Vocabulary words;
    return words;
  }

  Random random_;
};

}  // namespace
}  // namespace shardsim::internal

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using namespace shardsim::internal;
  Json root = read(data, size);
  if (root.is_discarded() || seed % 16 == 0) return LLVMFuzzerMutate(data, size, most);
  Mutator(seed).mutate(root);
  return write(root, data, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other, size_t other_size,
                                            uint8_t* out, size_t most, unsigned seed) {
  using namespace shardsim::internal;
  Json root = read(data, size);
  Json donor = read(other, other_size);
  if (root.is_discarded() || donor.is_discarded()) return 0;
  Mutator(seed).graft(root, std::move(donor));
  return write(root, out, most);
}
