#include "sim/input/schema.hpp"

#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/ops/registry.hpp"
#include "embedded/schema.hpp"
#include "sim/input/json/output.hpp"
#include "sim/input/step_kinds.hpp"

namespace shardsim::internal {
namespace {

/// The values that `Op::bind` takes for it.
std::string schema_of(const Param& param) {
  const auto defined_as = [](std::string_view name) { return fmt::format(R"({{"$ref": "#/definitions/{}"}})", name); };
  switch (param.type) {
    case Param::Type::Integer:
      return defined_as("int_arg");
    case Param::Type::Integers:
    case Param::Type::IntegerOrIntegers:
      if (param.choices.empty()) return defined_as("ints_arg");
      return fmt::format(R"({{"anyOf": [{}, {{"enum": {}}}]}})", defined_as("ints_arg"), on_one_line(param.choices));
    case Param::Type::Text:
      return R"({"type": "string"})";
    case Param::Type::Number:
      return defined_as("number_arg");
    case Param::Type::Flag:
      return defined_as("flag_arg");
    case Param::Type::DType:
      return defined_as("dtype_arg");
    case Param::Type::Word:
      break;
  }
  Json choices = param.choices;
  for (size_t number = 0; param.has_numbered_choices() && number < param.choices.size(); ++number)
    choices.push_back(number);
  choices.push_back(nullptr);
  return fmt::format(R"({{"enum": {}}})", on_one_line(choices));
}

/// A clause for each set of ops that take the same arguments.
std::vector<std::string> op_clauses(const Registry& registry) {
  std::map<std::string, std::vector<std::string>> ops_by_args;
  for (const std::string& name : registry.names()) {
    std::vector<std::string> args;
    for (const Param& param : registry.get(name)->params) {
      args.push_back(fmt::format(R"("{}": {})", param.name, schema_of(param)));
      for (const std::string& alias : param.aliases)
        args.push_back(fmt::format(R"("{}": {})", alias, schema_of(param)));
    }
    if (registry.get(name)->draw != Draw::None) args.emplace_back(R"("same_on": {"$ref": "#/definitions/names"})");
    std::ranges::sort(args);
    ops_by_args[fmt::to_string(fmt::join(args, ", "))].push_back(name);
  }
  std::vector<std::string> clauses;
  clauses.reserve(ops_by_args.size());
  for (const auto& [args, ops] : ops_by_args) {
    clauses.push_back(fmt::format(R"({{"if": {{"properties": {{"op": {{"enum": {}}}}}}},
       "then": {{"properties": {{"args": {{"properties": {{{}}}, "additionalProperties": false}}}}}}}})",
                                  on_one_line(ops), args));
  }
  return clauses;
}

}  // namespace

std::string scenario_schema() {
  const Registry registry;
  std::vector<std::string> steps;
  for (const auto& kind : step_kinds()) steps.push_back(kind.first);
  std::vector<std::string> dtypes;
  std::vector<std::string> spellings;
  for (const DTypeFacts& facts : dtype_table) {
    dtypes.emplace_back(name_of(facts.dtype));
    spellings.push_back(replaced(facts.names, " ", "|"));
  }
  const std::string_view file = embedded::schema;
  return fmt::format(R"json({}
    "op_name": {{"$comment": "From here on, tools/regenerate.py writes this file.", "enum": {}}},
    "step_name": {{"enum": {}}},
    "failure_kind": {{"enum": ["{}"]}},
    "warning_kind": {{"enum": ["{}"]}},
    "dtype": {{
      "description": "The default is float32.",
      "anyOf": [{{"enum": {}}}, {{"type": "string", "pattern": "^(torch\\.)?({})$"}}]
    }},
    "args_of_ops": {{"allOf": [
      {}
    ]}}
  }}
}}
)json",
                     file.substr(0, file.find("\n    \"op_name\": ")), on_one_line(registry.names()),
                     on_one_line(steps), fmt::join(failure_kind_names, R"(", ")"),
                     fmt::join(warning_kind_names, R"(", ")"), on_one_line(dtypes), fmt::join(spellings, "|"),
                     fmt::join(op_clauses(registry), ",\n      "));
}

}  // namespace shardsim::internal
