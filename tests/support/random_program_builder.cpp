#include "tests/support/random_program_builder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "core/ops/registry.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal::generated {
namespace {

constexpr int64_t most_elements = 1500;

std::vector<std::string> names_of(const Variables& variables) {
  std::vector<std::string> names;
  names.reserve(variables.size());
  for (const Variable& variable : variables) names.push_back(variable.name);
  return names;
}

template <class Predicate>
bool all_elements(const Tensor& x, const Predicate& holds) {
  const Tensor values = contiguous(cast(x, DType::Float64));
  return std::ranges::all_of(std::span(values.data<double>(), values.numel()), holds);
}

/// A mask's value is, and so is an infinity that is passed on. One from a pole or an overflow is not.
bool is_tame(const Tensor& x, bool may_be_infinite) {
  const double largest = x.dtype() == DType::Float16 || !is_floating(x.dtype()) ? 500 : 1e12;
  return x.numel() <= most_elements && x.ndim() <= 5 && all_elements(x, [&](double value) {
           return std::abs(value) <= largest || (may_be_infinite && std::isinf(value));
         });
}

}  // namespace

bool is_finite(const Tensor& x) {
  return all_elements(x, [](double value) { return std::isfinite(value); });
}

std::string placements_json(const Placements& placements) { return json_quote(to_string(placements)); }

Builder::Builder(uint64_t seed, int64_t least_ranks)
    : random(seed),
      usual_dtype_(random.pick(std::array{DType::Float32, DType::Float32, DType::Float32, DType::Float64,
                                          DType::Float64, DType::BFloat16, DType::BFloat16, DType::Float16})),
      has_wide_scales_(random.one_in(2)) {
  const int64_t ndim = random.between(1, 3);
  for (int dim = 0; dim < ndim; ++dim) mesh_shape.push_back(random.between(dim == 0 ? least_ranks : 1, 6 - ndim));
  if (random.one_in(4)) spare_ranks = random.between(1, 3);
}

int64_t Builder::size() { return random.one_in(60) ? 0 : random.pick(std::array{1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 12}); }

Dims Builder::shape(int64_t least_dims, int64_t most_dims) {
  Dims dims;
  for (int64_t left = random.between(least_dims, most_dims); left > 0; --left) dims.push_back(size());
  return dims;
}

DType Builder::float_dtype() {
  return random.one_in(15) ? random.pick(std::array{DType::Float32, DType::Float64, DType::BFloat16}) : usual_dtype_;
}

double Builder::scale(DType dtype) {
  if (!has_wide_scales_ || random.one_in(2)) return 1;
  return std::pow(10, dtype == DType::Float16 ? random.between(-2, 1) : random.between(-6, 4));
}

Placements Builder::placements(int ndim, DType dtype, bool allows_partials) {
  const Reduction kind = random.pick(
      std::array{Reduction::Sum, Reduction::Sum, Reduction::Sum, Reduction::Max, Reduction::Min, Reduction::Product});
  Placements chosen(mesh_shape.size());
  for (Placement& placement : chosen) {
    const int64_t draw = random.below(10);
    if (draw < 6 && ndim > 0) {
      placement = Placement::shard(static_cast<int>(random.below(ndim)));
      if (draw == 0) placement.split_factor = random.between(2, 3);
    } else if (draw >= 8 && allows_partials && dtype != DType::Bool) {
      const bool averages = kind == Reduction::Sum && is_floating(dtype) && random.one_in(3);
      placement = Placement::partial(averages ? Reduction::Avg : kind);
    }
  }
  return chosen;
}

Variable Builder::leaf(const Dims& shape, DType dtype, const LeafOptions& options) {
  if (product(shape) > most_elements || options.bound == 0) refuse("no such leaf is made");
  const std::optional<int64_t> bound = dtype == DType::Bool ? 2 : options.bound;
  const bool has_ties = !is_floating(dtype) || (!options.shows_faults && random.one_in(5));
  const bool is_positive = random.one_in(4);
  const Tensor values = Tensor::empty(shape, DType::Float64, serial_host());
  const double size = options.scale ? *options.scale : is_floating(dtype) ? scale(dtype) : 1;
  for (double& value : std::span(values.data<double>(), values.numel())) {
    value = has_ties ? static_cast<double>(random.between(-2, 2)) : random.normal();
    // The pieces of a quotient's gradient would overflow float16, which is a real failure.
    if (dtype == DType::Float16 && value != 0) value = std::copysign(std::max(std::abs(value), 0.05), value);
    if (is_positive) value = std::abs(value) + 1;
    value *= size;
    if (bound) value = static_cast<double>(random.below(*bound));
  }
  const bool requires_grad = is_floating(dtype) && !options.is_frozen && (options.shows_faults || !random.one_in(4));
  return given(cast(values, dtype), options.placements ? *options.placements : placements(shape.size(), dtype, true),
               requires_grad);
}

Variable Builder::given(const Tensor& values, const Placements& placed, bool requires_grad) {
  Variable variable{fresh_name(), values, requires_grad};
  std::vector<std::string> data(values.numel());
  for (int64_t i = 0; i < values.numel(); ++i) data[i] = json_scalar(values.at(i));
  tensors_.emplace_back(variable.name, json_object(on_main_mesh({{"shape", to_string(values.shape())},
                                                                 {"dtype", json_quote(name_of(values.dtype()))},
                                                                 {"placements", placements_json(placed)},
                                                                 {"requires_grad", json_scalar(variable.requires_grad)},
                                                                 {"data", json_array(data)}})));
  return variable;
}

Variable Builder::operand(const Dims& shape, DType dtype) {
  for (const Variable& result : results) {
    if (result.shape() == shape && result.dtype() == dtype && random.one_in(2)) return result;
  }
  return leaf(shape, dtype);
}

Variable Builder::any(int least_dims, bool is_float) {
  for (auto result = results.rbegin(); result != results.rend(); ++result) {
    const bool suits = result->value.ndim() >= least_dims && (!is_float || is_floating(result->dtype()));
    if (suits && !random.one_in(3)) return *result;
  }
  const bool is_integer = !is_float && random.one_in(6);
  const DType dtype = is_integer ? random.pick(std::array{DType::Int64, DType::Int32}) : float_dtype();
  return results.emplace_back(leaf(shape(std::max(least_dims, 1), 3), dtype));
}

Variables Builder::evaluate(const OpCall& call) {
  const Op& op = builtin(call.op);
  const Node node = Node::parse(json_object({{"args", json_object(call.args)}}), call.op);
  Tensors inputs;
  for (const Variable& input : call.inputs) inputs.push_back(input.value);
  const bool requires_grad = op.gradient && std::ranges::any_of(call.inputs, &Variable::requires_grad);
  const bool may_be_infinite = call.op == "masked_fill" || !std::ranges::all_of(inputs, is_finite);
  Variables outputs;
  for (const Tensor& output : op.forward(inputs, read_bound_args(node, op, static_cast<int>(inputs.size())))) {
    if (!is_tame(output, may_be_infinite)) refuse("a result is too large");
    outputs.push_back({fresh_name(), output, requires_grad && is_floating(output.dtype())});
  }
  return outputs;
}

Variables Builder::call(const OpCall& call) {
  Variables outputs = evaluate(call);
  add_step({{"op", json_quote(call.op)},
            {"in", json_strings(names_of(call.inputs))},
            {"args", json_object(call.args)},
            {"out", json_strings(names_of(outputs))}});
  results.insert(results.end(), outputs.begin(), outputs.end());
  return outputs;
}

Variable Builder::redistribute(const Variable& x, const Placements& placements) {
  return {step("redistribute", {x.name}, {{"placements", placements_json(placements)}}), x.value, x.requires_grad};
}

std::string Builder::step(std::string_view op, const std::vector<std::string>& inputs, const JsonMembers& args,
                          const JsonMembers& more) {
  std::string name = fresh_name();
  JsonMembers members{{"op", json_quote(op)},
                      {"in", json_strings(inputs)},
                      {"args", json_object(op == "from_local" ? on_main_mesh(args) : args)},
                      {"out", json_quote(name)}};
  members.insert(members.end(), more.begin(), more.end());
  add_step(members);
  return name;
}

void Builder::recompute_from(size_t first) {
  const std::vector<std::string> block(steps_.begin() + static_cast<ptrdiff_t>(first), steps_.end());
  steps_.resize(first);
  add_step({{"recompute", "true"}, {"steps", json_array(block)}});
}

JsonMembers Builder::on_main_mesh(JsonMembers members) const {
  if (spare_ranks > 0) members.emplace_back("mesh", main_mesh());
  return members;
}

std::string Builder::shuffled_ranks(int64_t count) {
  std::vector<int64_t> ranks(product(mesh_shape) + spare_ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (int64_t i = 1; i < std::ssize(ranks); ++i) std::swap(ranks[i], ranks[random.below(i + 1)]);
  return fmt::format("[{}]", fmt::join(std::span(ranks).first(count), ", "));
}

std::string Builder::json() {
  const int64_t world = product(mesh_shape) + spare_ranks;
  const int64_t side = random.between(1, world);
  const std::string main =
      json_object({{"shape", to_string(mesh_shape)}, {"ranks", shuffled_ranks(product(mesh_shape))}});
  JsonMembers meshes{
      {"side",
       json_object({{"shape", to_string(Dims{side})}, {"names", R"(["side"])"}, {"ranks", shuffled_ranks(side)}})}};
  if (spare_ranks > 0) meshes.emplace_back("main", main);
  const std::string root = json_object({{"shape", to_string(Dims{world})}, {"names", R"(["world"])"}});
  return fmt::format(R"({{"mesh": {}, "meshes": {},
"tensors": {},
"steps": [
{}]}})",
                     spare_ranks > 0 ? root : main, json_object(meshes), json_object(tensors_),
                     fmt::join(steps_, ",\n"));
}

}  // namespace shardsim::internal::generated
