#include "tests/support/random_composition.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "core/base/random.hpp"
#include "core/ops/registry.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

using Choices = std::vector<std::string>;

class CompositionWriter {
 public:
  explicit CompositionWriter(uint64_t seed) : random_(seed) {}

  std::string write() {
    const int64_t count = random_.pick(std::array{1, 1, 2, 2, 2, 3});
    Choices inputs;
    for (int i = 0; i < count; ++i) inputs.push_back(add_input());
    const Choices operands = names_of(0, values_.size());
    Choices steps;
    for (const int64_t length = random_.pick(std::array{1, 1, 2, 2, 3, 3, 4, 6}); std::ssize(steps) < length;) {
      if (std::string step = try_step(); !step.empty()) steps.push_back(std::move(step));
    }
    const std::string meshes =
        random_.pick(Choices{R"("world_sizes": [2, 3])", R"("world_sizes": [2, 3])", R"("world_sizes": [2, 4])",
                             R"("world_sizes": [3, 5])", R"("mesh_shapes": [[2, 2], [3, 2]])"});
    return fmt::format(
        R"({{"ops": {{"f": {{"in": [{}], "out": "v{}", "steps": [{}]}}}}, "rules": [{{"op": "f", "inputs": [{}], {}}}]}})",
        fmt::join(operands, ", "), values_.size() - 1, fmt::join(steps, ", "), fmt::join(inputs, ", "), meshes);
  }

 private:
  static Choices names_of(size_t first, size_t end) {
    Choices names;
    for (size_t i = first; i < end; ++i) names.push_back(fmt::format(R"("v{}")", i));
    return names;
  }

  std::string add_input() {
    const std::vector<Choices> shapes{{"m", "n"}, {"m", "n"}, {"m", "n"},      {"n"},          {"m"},      {"m", "1"},
                                      {"1", "n"}, {"n", "k"}, {"n", "n"},      {"n", "m"},     {"m", "k"}, {},
                                      {"m", "4"}, {"4", "6"}, {"2", "m", "n"}, {"m", "2", "n"}};
    Choices shape = random_.pick(shapes);
    Dims sample;
    for (std::string& size : shape) {
      const auto named = sizes_.find(size);
      sample.push_back(named != sizes_.end() ? named->second : std::stoll(size));
      if (named != sizes_.end()) size = fmt::format(R"("{}")", size);
    }
    const DType dtype =
        random_.pick(std::array{DType::Float32, DType::Float32, DType::Float32, DType::Float32, DType::Float32,
                                DType::Float64, DType::Int64, DType::Int64, DType::Int32, DType::Bool});
    values_.push_back(Tensor::abstract(sample, dtype));
    const bool has_range = dtype != DType::Bool && random_.one_in(is_floating(dtype) ? 8 : 2);
    const std::string range = random_.pick(Choices{"[0, 1]", "[0, 2]", "[0, 2]", "[1, 4]", "[-3, 3]"});
    return fmt::format(R"({{"shape": [{}], "dtype": "{}"{}}})", fmt::join(shape, ", "), name_of(dtype),
                       has_range ? R"(, "range": )" + range : "");
  }

  std::string number() {
    static const Choices hostile{"0",    "0.0",  "-0.0", "1",          "-1",       "2",         "3",
                                 "0.5",  "-0.5", "-2.5", "1e-6",       "1e6",      "-1e6",      "1e-30",
                                 "1e30", "100",  "-100", "2147483648", R"("inf")", R"("-inf")", R"("-inf")"};
    return random_.pick(hostile);
  }

  std::string integers(int64_t count, int64_t low, int64_t high) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = random_.between(low, high);
    return fmt::format("{}", values);
  }

  /// A shape that a reshape or an expansion of `x` might take.
  std::string target_shape(const Tensor& x) {
    std::vector<int64_t> sizes(random_.between(1, 3));
    for (int64_t& size : sizes)
      size = x.ndim() > 0 && random_.one_in(2) ? random_.pick(x.shape()) : random_.pick(std::array{-1, -1, 1, 2, 3, 4});
    if (random_.one_in(2)) sizes[random_.below(std::ssize(sizes))] = -1;
    return fmt::format("{}", sizes);
  }

  std::string argument(const Param& param, const Tensor& x) {
    switch (param.type) {
      case Param::Type::Number:
        return param.name == "dropout_p"  ? "0"
               : param.name == "decimals" ? std::to_string(random_.between(-1, 1))
                                          : number();
      case Param::Type::Flag:
        return random_.one_in(2) ? "true" : "false";
      case Param::Type::Word:
        return '"' + random_.pick(param.choices) + '"';
      case Param::Type::DType:
        return random_.pick(Choices{R"("float32")", R"("bfloat16")", R"("int64")", R"("int32")", R"("bool")"});
      case Param::Type::Text:
        return random_.pick(Choices{R"("ij,jk->ik")", R"("ij,ij->i")", R"("...i,...i")", R"("ii")", R"("ij->j")",
                                    R"("i,j")", R"("...j,jk,k->...")", R"("...->")"});
      case Param::Type::Integers:
        if (param.name == "size" || param.name == "shape") return target_shape(x);
        if (param.name == "normalized_shape") return fmt::format("[{}]", x.ndim() > 0 ? x.shape().back() : 1);
        return param.name == "pad" ? integers(2 * random_.between(1, 2), -1, 1)
                                   : integers(random_.pick(std::array{1, 1, 1, 2, 3}), -1, 2);
      case Param::Type::Integer:
      case Param::Type::IntegerOrIntegers:
        break;
    }
    return std::to_string(
        random_.between(param.name.starts_with("dim") ? -1 : -2, param.name.starts_with("dim") ? 1 : 3));
  }

  /// Half of the steps are of the ops that Partials pass, so that long chains have something to prove.
  std::string op_name() {
    static const Choices all = Registry().names();
    static const Choices passing{"add",
                                 "sub",
                                 "mul",
                                 "mul",
                                 "div",
                                 "neg",
                                 "sum",
                                 "sum",
                                 "mean",
                                 "amax",
                                 "amin",
                                 "relu",
                                 "exp",
                                 "log",
                                 "sqrt",
                                 "abs",
                                 "square",
                                 "to",
                                 "where",
                                 "view",
                                 "flatten",
                                 "clamp",
                                 "maximum",
                                 "masked_fill",
                                 "pow",
                                 "matmul",
                                 "cat",
                                 "gt",
                                 "ones_like",
                                 "linalg_vector_norm",
                                 "constant_pad_nd",
                                 "expand"};
    return random_.pick(random_.one_in(2) ? passing : all);
  }

  /// Empty if no call of the op that it picks is found.
  std::string try_step() {
    const std::shared_ptr<const Op> op = Registry().get(op_name());
    for (int attempt = 0; attempt < 12; ++attempt) {
      const int64_t count = random_.between(op->least_operands, std::min(op->most_operands, 4));
      Tensors operands;
      Choices names;
      const int64_t latest = random_.below(count);
      for (int i = 0; i < count; ++i) {
        const size_t value =
            i == latest && !random_.one_in(5) ? values_.size() - 1 : random_.below(std::ssize(values_));
        operands.push_back(values_[value]);
        names.push_back(names_of(value, value + 1)[0]);
      }
      Choices args;
      for (const Param& param : op->params) {
        if (param.fallback && random_.one_in(2)) continue;
        args.push_back(fmt::format(R"("{}": {})", param.name, argument(param, operands[0])));
      }
      const std::string text = fmt::format(R"("op": "{}", "in": [{}], "args": {{{}}})", op->name,
                                           fmt::join(names, ", "), fmt::join(args, ", "));
      try {
        const Tensors results =
            op->forward(operands, op->bind(read_args(Node::parse("{" + text + "}", "step")), static_cast<int>(count)));
        if (results.size() > 3 || results[0].ndim() > 4) continue;
        Choices outputs = names_of(values_.size(), values_.size() + results.size());
        values_.insert(values_.end(), results.rbegin(), results.rend());
        std::ranges::reverse(outputs);
        return fmt::format(R"({{{}, "out": [{}]}})", text, fmt::join(outputs, ", "));
      } catch (const Refusal&) {
        continue;
      }
    }
    return "";
  }

  Random random_;
  /// At which steps are tried. Where two are equal, steps that need them to be so are written.
  std::map<std::string, int64_t> sizes_{{"m", 4}, {"n", random_.one_in(3) ? 4 : 6}, {"k", random_.one_in(3) ? 6 : 2}};
  Tensors values_;
};

}  // namespace

std::string random_composition(uint64_t seed) { return CompositionWriter(seed).write(); }

}  // namespace shardsim::internal
