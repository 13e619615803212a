#include "sim/input/default_entry.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/base/text.hpp"
#include "sim/input/json/writer.hpp"

namespace shardsim::internal {
namespace {

/// A usual call of the ops named, in the notation of the overrides. Spaces separate the items of each field.
struct Usage {
  std::string_view ops;
  /// Empty for a matrix in place of each operand.
  std::string_view inputs;
  std::string_view args;
};

constexpr auto usages = std::to_array<Usage>({
    {"threshold", "", "threshold=0.5 value=-1.0"},
    {"clamp", "", "min=-1.0 max=1.0"},
    {"to", "", "dtype=float64"},
    {"full_like", "", "fill_value=2.0"},
    {"add sub mul div remainder maximum minimum eq ne lt le gt ge cat stack", "m,n m,n", ""},
    {"pow", "m,n", "exponent=2.0"},
    {"logical_not any all", "{shape:[m,n],dtype:bool}", ""},
    {"logical_and logical_or", "{shape:[m,n],dtype:bool} {shape:[m,n],dtype:bool}", ""},
    {"where", "{shape:[m,n],dtype:bool} m,n m,n", ""},
    {"masked_fill", "m,n {shape:[m,n],dtype:bool}", "value=-1.0"},
    {"lerp", "m,n m,n", "weight=0.25"},
    {"logsumexp cumsum softmax log_softmax unsqueeze", "", "dim=-1"},
    {"topk", "", "k=2"},
    {"mm matmul", "m,k k,n", ""},
    {"bmm", "b,m,k b,k,n", ""},
    {"addmm", "n m,k k,n", ""},
    {"linear", "m,k n,k", ""},
    {"dot", "k k", ""},
    {"layer_norm", "m,12 12 12", "normalized_shape=[12]"},
    {"rms_norm", "m,12 12", "normalized_shape=[12]"},
    {"embedding", "v,d {shape:[n],dtype:int64,range:[0,v]}", ""},
    {"cross_entropy nll_loss", "n,c {shape:[n],dtype:int64,range:[0,c]}", ""},
    {"scaled_dot_product_attention", "b,h,l,e b,h,s,e b,h,s,v", ""},
    {"view", "m,12", "size=[-1,4,3]"},
    {"reshape", "m,12", "shape=[-1,4,3]"},
    {"expand", "m,1", "size=[-1,12]"},
    {"transpose", "", "dim0=0 dim1=1"},
    {"permute", "b,m,n", "dims=[2,0,1]"},
    {"squeeze", "m,1", "dim=1"},
    {"slice", "", "dim=1 start=1 end=3"},
    {"select", "", "dim=1 index=0"},
    {"split", "m,24", "split_size=12 dim=1"},
    {"chunk", "m,24", "chunks=2 dim=1"},
    {"flip", "", "dims=[0]"},
    {"roll", "", "shifts=[1] dims=[0]"},
    {"constant_pad_nd", "", "pad=[1,1]"},
    {"index_select", "m,n {shape:[k],dtype:int64,range:[0,m]}", "dim=0"},
    {"gather", "m,n {shape:[m,k],dtype:int64,range:[0,n]}", "dim=1"},
    {"scatter_add", "m,n {shape:[m,k],dtype:int64,range:[0,n]} m,k", "dim=1"},
    {"index_add", "m,n {shape:[k],dtype:int64,range:[0,m]} k,n", "dim=0"},
});

/// Quotes the bare words, which a shell makes tiresome to do, and reads Python's tuples and constants.
std::string to_json(std::string_view text) {
  if (text.find('"') != std::string_view::npos) return std::string(text);
  std::string json;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<size_t>(1, text.find_first_of("[](){}:, ")));
    text.remove_prefix(word.size());
    const std::string lower = folded(word);
    if (lower == "true" || lower == "false" || lower == "null") {
      json += lower;
    } else if (word == "None") {
      json += "null";
    } else if (word == "(" || word == ")") {
      json += word == "(" ? '[' : ']';
    } else {
      const bool is_name = std::isalpha(static_cast<unsigned char>(word.front())) != 0 || lower == "-inf";
      json += is_name ? json_quote(word) : std::string(word);
    }
  }
  return json;
}

std::string to_json_list(std::string_view text) {
  const std::string json = to_json(text);
  return json.starts_with('[') || json.starts_with('{') ? json : "[" + json + "]";
}

std::pair<std::string, std::string> read_argument(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) refuse("an argument is written name=value, not {}", in_quotes(text));
  return {text.substr(0, equals), to_json(std::string_view(text).substr(equals + 1))};
}

bool gives(const JsonMembers& args, const Param& param) {
  return std::ranges::any_of(args, [&](const auto& arg) {
    return arg.first == param.name || std::ranges::count(param.aliases, arg.first) > 0;
  });
}

/// Whether the operand at `index` is given as a number, as `other` may be.
bool is_given_as_number(const Op& op, size_t index, const JsonMembers& args) {
  if (index >= op.operands.size()) return false;
  const auto param = std::ranges::find(op.params, op.operands[index], &Param::name);
  return param != op.params.end() && gives(args, *param);
}

}  // namespace

std::string default_entry_json(const Registry& registry, std::string_view name, const EntryOverrides& overrides) {
  const std::shared_ptr<const Op> op = registry.get(name);
  const auto* found = std::ranges::find_if(
      usages, [&](const Usage& usage) { return std::ranges::count(words_of(usage.ops), op->name) > 0; });
  const Usage usage = found == usages.end() ? Usage{} : *found;

  JsonMembers args;
  for (const std::string& text : overrides.args) args.push_back(read_argument(text));
  const auto given_operands = std::span(op->operands).first(std::min(op->operands.size(), overrides.inputs.size()));
  for (const std::string& text : words_of(usage.args)) {
    const auto argument = read_argument(text);
    const auto param = std::ranges::find(op->params, argument.first, &Param::name);
    const bool is_given =
        std::ranges::count(given_operands, argument.first) > 0 || (param != op->params.end() && gives(args, *param));
    if (!is_given) args.push_back(argument);
  }

  std::vector<std::string> inputs = overrides.inputs;
  if (inputs.empty()) {
    inputs = words_of(usage.inputs);
    if (inputs.empty()) inputs.assign(op->least_operands, "m,n");
    for (size_t i = inputs.size(); i-- > 1;) {
      if (is_given_as_number(*op, i, args)) inputs.erase(inputs.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  std::ranges::transform(inputs, inputs.begin(), to_json_list);

  JsonMembers entry{{"op", json_quote(op->name)}, {"inputs", json_array(inputs)}};
  if (!args.empty()) entry.emplace_back("args", json_object(args));
  if (!overrides.world_sizes.empty()) entry.emplace_back("world_sizes", to_json_list(overrides.world_sizes));
  if (!overrides.mesh_shapes.empty()) entry.emplace_back("mesh_shapes", to_json_list(overrides.mesh_shapes));
  return json_object(entry);
}

std::shared_ptr<const RuleEntry> default_entry(const Registry& registry, std::string_view name,
                                               const EntryOverrides& overrides) {
  return load_rule_entry(Node::parse(default_entry_json(registry, name, overrides), "<command line>"), registry);
}

}  // namespace shardsim::internal
