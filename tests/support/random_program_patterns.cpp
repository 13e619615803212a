#include "tests/support/random_program_patterns.hpp"

#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal::generated {
namespace {

Placement whole() { return Placement::replicate(); }
Placement averaged() { return Placement::partial(Reduction::Avg); }

OpCall masking(Builder& b, const Variable& x) {
  const Tensor mask = full(x.shape(), false, DType::Bool, serial_host());
  for (int64_t i = 0; i < mask.numel(); ++i) {
    const bool is_first = i % x.shape().back() == 0 || (x.value.ndim() > 1 && i < x.shape().back());
    mask.set(i, !is_first && !b.random.one_in(3));
  }
  const std::string value = b.random.one_in(2) ? R"("-inf")" : x.dtype() == DType::Float16 ? "-400" : "-1e9";
  return {"masked_fill", {x, b.given(mask, Placements(b.mesh_shape.size()))}, {{"value", value}}};
}

Variable leaf_on(Builder& b, const Section& section, const Dims& shape, DType dtype, const Placement& placement,
                 LeafOptions options = {}) {
  options.placements = section.placed(placement);
  options.shows_faults = true;
  return b.leaf(shape, dtype, options);
}

/// The size of a term that is added to one of size `scale`, and may be lost in its rounding.
double smaller(Builder& b, DType dtype, double scale) {
  return scale * std::pow(10, -b.random.between(0, dtype == DType::Float16 ? 2 : 5));
}

std::string forced(Builder& b, const Section& section, const OpCall& call, const Placements& inputs,
                   const Placement& output, bool is_wrong) {
  Variable result = b.evaluate(call)[0];
  Rule rule{{}, {section.placed(output)}};
  for (const Placement& input : inputs) rule.inputs.push_back(section.placed(input));
  std::vector<std::string> names(call.inputs.size());
  std::ranges::transform(call.inputs, names.begin(), &Variable::name);
  result.name = b.step(call.op, names, call.args, {{"rule", json_quote(to_string(rule))}});
  if (!is_wrong) b.results.push_back(result);
  return result.name;
}

std::string along_shards(Builder& b, Section section, bool is_wrong) {
  const int64_t rows = b.random.between(4, 9);
  Variable x = leaf_on(b, section, {rows, 4}, b.float_dtype(), Placement::shard(0));
  if (b.random.one_in(2)) x = masked(b, x);
  const std::string op = b.random.pick(std::array{"cumsum", "softmax", "log_softmax"});
  return forced(b, section, {op, {x}, {{"dim", is_wrong ? "0" : "1"}}}, {Placement::shard(0)}, Placement::shard(0),
                is_wrong);
}

std::string on_pieces(Builder& b, Section section, bool is_wrong) {
  const Placement partial = b.random.one_in(2) ? averaged() : Placement::partial();
  const Variable x = leaf_on(b, section, {6, 6}, b.float_dtype(), partial);
  const std::string op =
      b.random.pick(is_wrong ? std::array{"relu", "abs", "square"} : std::array{"neg", "clone", "t"});
  return forced(b, section, {op, {x}}, {partial}, partial, is_wrong);
}

std::string bias_on_pieces(Builder& b, Section section, bool is_wrong) {
  const DType dtype = b.float_dtype();
  const double scale = b.scale(dtype);
  const Placement partial = is_wrong ? Placement::partial() : averaged();
  Variable x = leaf_on(b, section, {4, 6}, dtype, partial, {.scale = scale});
  if (b.random.one_in(2)) x = masked(b, x);
  const Variable bias = leaf_on(b, section, {6}, dtype, whole(), {.scale = smaller(b, dtype, scale)});
  return forced(b, section, {"add", {x, bias}}, {partial, whole()}, partial, is_wrong);
}

std::string row_parallel(Builder& b, Section section, bool is_wrong) {
  const DType dtype = b.float_dtype();
  const double scale = b.scale(dtype);
  const int64_t depth = b.random.pick(std::array{7, 30, 300});
  const Variable x = leaf_on(b, section, {3, depth}, dtype, Placement::shard(1), {.scale = scale});
  const Variable weight = leaf_on(b, section, {depth, 5}, dtype, Placement::shard(0), {.scale = 0.25});
  const Variable bias = leaf_on(b, section, {5}, dtype, whole(), {.scale = smaller(b, dtype, scale)});
  Variable twin = b.call({"addmm", {bias, x, weight}})[0];
  const std::optional<OpCall> mask = b.random.one_in(2) ? std::optional(masking(b, twin)) : std::nullopt;
  if (mask) twin = b.call(*mask)[0];

  enum Mistake : uint8_t { NoReduction, TwoReductions, EarlyBias, None };
  const int64_t mistake = is_wrong ? b.random.below(None) : int64_t{None};
  const std::string own_x = section.to_local(x, Placement::shard(1));
  std::string y = b.step("mm", {own_x, section.to_local(weight, Placement::shard(0))});
  if (mistake == EarlyBias) y = b.step("add", {y, section.to_local(bias, whole())});
  for (int left = mistake == NoReduction ? 0 : mistake == TwoReductions ? 2 : 1; left > 0; --left) {
    y = b.step("all_reduce", {y}, section.along({{"backward", R"("identity")"}}));
  }
  if (mistake != EarlyBias) y = b.step("add", {y, section.to_local(bias, whole())});
  if (mask) y = b.step(mask->op, {y, section.to_local(mask->inputs[1], whole())}, mask->args);
  return section.from_local(y, whole(), twin).name;
}

/// A loss whose labels are the largest scores, so that it and its gradient may be tiny.
void add_confident_loss(Builder& b, Variable scores) {
  if (b.random.one_in(2)) scores = masked(b, scores);
  const Tensor labels = reshape(arg_extreme(Fold::Max, scores.value, 1), {scores.shape()[0]});
  b.call({"cross_entropy", {scores, b.given(labels, b.placements(1, DType::Int64, false))}});
}

std::string weight_gradient(Builder& b, Section section, bool is_wrong) {
  const DType dtype = b.float_dtype();
  const int64_t rows = b.random.between(4, 9);
  const bool has_loss = b.random.one_in(2);
  const double scale = has_loss ? b.random.pick(std::array{0.01, 1.0, 4.0}) : b.scale(dtype);
  const Variable x = leaf_on(b, section, {rows, 4}, dtype, Placement::shard(0), {.scale = scale});
  const Variable weight = leaf_on(b, section, {4, 6}, dtype, whole(), {.scale = 1});
  Variable y = b.evaluate({"mm", {x, weight}})[0];
  const Placement declared = !is_wrong ? Placement::partial() : b.random.one_in(2) ? averaged() : whole();
  const std::string local =
      b.step("to_local", {weight.name}, {{"grad_placements", placements_json(section.placed(declared))}});
  y.name =
      b.step("from_local", {b.step("mm", {b.step("to_local", {x.name}), local})},
             {{"placements", placements_json(section.placed(Placement::shard(0)))}, {"shape", to_string(y.shape())}});
  if (!has_loss) {
    b.results.push_back(y);
    return weight.name + ".grad";
  }
  add_confident_loss(b, y);
  return weight.name + ".grad";
}

std::string vocabulary_parallel(Builder& b, Section section, bool is_wrong) {
  if (is_wrong) refuse("the built-in rules make no mistake");
  const Dims shape{b.random.between(1, 4), b.random.between(2, 40)};
  const DType dtype = b.float_dtype();
  add_confident_loss(
      b, leaf_on(b, section, shape, dtype, Placement::shard(1), {.scale = b.random.pick(std::array{3.0, 10.0, 50.0})}));
  return "";
}

std::string replica_update(Builder& b, Section section, bool is_wrong) {
  const DType dtype = b.float_dtype();
  const Variable weight = leaf_on(b, section, {5, 4}, dtype, whole(), {.scale = 1, .is_frozen = true});
  const Variable gradient = leaf_on(b, section, {5, 4}, dtype, averaged(), {.is_frozen = true});
  const std::string op = b.random.pick(std::array{"sign", "clone"});
  const JsonMembers rate{{"alpha", b.random.pick(std::array{"-0.1", "-0.003", "-1e-5"})}};
  const Variable twin = b.call({"add", {weight, b.call({op, {gradient}})[0]}, rate})[0];
  std::string own = b.step("to_local", {gradient.name});
  if (!is_wrong) own = b.step("all_reduce", {own}, section.along({{"reduce_op", R"("avg")"}}));
  const std::string step = b.step(op, {own});
  return section.from_local(b.step("add", {b.step("to_local", {weight.name}), step}, rate), whole(), twin).name;
}

/// Each rank adds the same terms in an order of its own.
std::string sum_round_a_ring(Builder& b, Section section, bool is_wrong) {
  const Variable x =
      leaf_on(b, section, {section.ranks(), 12}, b.float_dtype(), Placement::shard(0), {.is_frozen = true});
  const Variable twin = b.call({"sum", {x}, {{"dim", "0"}, {"keepdim", "true"}}})[0];
  std::string passed = b.step("to_local", {x.name});
  std::string sum = passed;
  for (int64_t round = is_wrong ? 2 : 1; round < section.ranks(); ++round) {
    passed = b.step("permute_ranks", {passed}, section.along({{"shift", "1"}}));
    sum = b.step("add", {sum, passed});
  }
  return section.from_local(sum, whole(), twin).name;
}

std::string mean_of_uneven_shards(Builder& b, Section section, bool is_wrong) {
  const int64_t rows = 3 * section.ranks() - 1;
  const Variable x = leaf_on(b, section, {rows, 5}, b.float_dtype(), Placement::shard(0), {.is_frozen = true});
  const JsonMembers down{{"dim", "0"}};
  std::string mean = b.step(is_wrong ? "mean" : "sum", {b.step("to_local", {x.name})}, down);
  mean = b.step("all_reduce", {mean}, section.along());
  mean = is_wrong ? b.step("div", {mean, b.step("group_size", {}, section.along())})
                  : b.step("div", {mean}, {{"other", std::to_string(rows)}});
  if (b.random.one_in(2)) return section.from_local(mean, whole(), b.call({"mean", {x}, down})[0]).name;
  return b.step("from_local", {mean}, {}, {{"expect", R"({"as_one_rank": true})"}});
}

/// Each rank takes its own backward of each micro-batch, and the ranks' gradients are added by hand.
std::string accumulation(Builder& b, Section section, bool is_wrong) {
  const DType dtype = b.float_dtype();
  const int64_t batches = b.random.between(2, 3);
  const Dims shape{batches, b.random.between(4, 9), 4};
  const Variable x = leaf_on(b, section, shape, dtype, Placement::shard(1), {.scale = 1, .is_frozen = true});
  const Variable weight = leaf_on(b, section, {4, 3}, dtype, whole(), {.scale = 0.25});
  const std::string activation = b.random.pick(std::array{"tanh", "logsigmoid", "square"});
  const std::string loss = b.step("sum", {b.step(activation, {b.step("matmul", {x.name, weight.name})})});

  enum Mistake : uint8_t { Overwritten, Averaged, NotReduced, None };
  const int64_t mistake = is_wrong ? b.random.below(None) : int64_t{None};
  const std::string own_x = b.step("to_local", {x.name});
  const std::string own_weight = b.step("leaf", {weight.name});
  for (int64_t batch = 0; batch < batches; ++batch) {
    const size_t first = b.step_count();
    const std::string rows = b.step("select", {own_x}, {{"dim", "0"}, {"index", std::to_string(batch)}});
    const std::string own_loss = b.step("sum", {b.step(activation, {b.step("mm", {rows, own_weight})})});
    if (b.random.one_in(2)) b.recompute_from(first);
    b.add_step({{"op", R"("backward")"},
                {"in", json_quote(own_loss)},
                {"args", json_object({{"accumulate", json_scalar(mistake != Overwritten)}})}});
  }
  std::string gradient = own_weight + ".grad";
  if (mistake != NotReduced) {
    const JsonMembers reduction{{"reduce_op", json_quote(mistake == Averaged ? "avg" : "sum")}};
    gradient = b.step("all_reduce", {gradient}, section.along(reduction));
  }
  const std::string wanted = json_object({{"of", json_quote(loss)}, {"by", json_quote(weight.name)}});
  return b.step("clone", {gradient}, {}, {{"expect", json_object({{"gradient", wanted}})}});
}

/// The rows are scaled to fill float8's range. Each rank must use the one scale by which they are later divided.
std::string float8_scaling(Builder& b, Section section, bool is_wrong) {
  const Dims shape{2 * section.ranks(), 6};
  const Variable x = leaf_on(b, section, shape, DType::Float32, Placement::shard(0), {.is_frozen = true});
  const JsonMembers narrow{{"dtype", json_quote(b.random.pick(std::array{"float8_e4m3fn", "float8_e5m2"}))}};
  const JsonMembers wide{{"dtype", R"("float32")"}};
  const Variable largest = b.call({"amax", {b.call({"abs", {x}})[0]}})[0];
  const Variable scaled = b.call({"mul", {b.call({"div", {x, largest}})[0]}, {{"other", "448"}}})[0];
  const Variable twin = b.evaluate({"to", {b.evaluate({"to", {scaled}, narrow})[0]}, wide})[0];
  const std::string twin_name = b.step("to", {b.step("to", {scaled.name}, narrow)}, wide);

  const std::string own = b.step("to_local", {x.name});
  std::string own_largest = b.step("amax", {b.step("abs", {own})});
  if (!is_wrong) own_largest = b.step("all_reduce", {own_largest}, section.along({{"reduce_op", R"("max")"}}));
  const std::string sent =
      b.step("to", {b.step("mul", {b.step("div", {own, own_largest})}, {{"other", "448"}})}, narrow);
  const std::string gathered = b.step("all_gather", {sent}, section.along());
  return section.from_local(b.step("to", {gathered}, wide), whole(), {twin_name, twin.value}).name;
}

}  // namespace

Variable masked(Builder& builder, const Variable& x) { return builder.call(masking(builder, x))[0]; }

std::span<const Pattern> patterns() {
  static constexpr auto all = std::to_array<Pattern>({{"along shards", along_shards},
                                                      {"on pieces", on_pieces},
                                                      {"bias on pieces", bias_on_pieces},
                                                      {"row parallel", row_parallel},
                                                      {"weight gradient", weight_gradient},
                                                      {"vocabulary parallel", vocabulary_parallel},
                                                      {"replica update", replica_update},
                                                      {"sum round a ring", sum_round_a_ring},
                                                      {"mean of uneven shards", mean_of_uneven_shards},
                                                      {"accumulation", accumulation},
                                                      {"float8 scaling", float8_scaling}});
  return all;
}

}  // namespace shardsim::internal::generated
