#include "tests/support/random_program.hpp"

#include "tests/support/random_program_builder.hpp"

namespace shardsim::internal {
namespace generated {
namespace {

/// Per-rank code along one mesh dimension. Along the others the tensors are replicas.
class Section {
 public:
  Section(Builder& builder, int64_t mesh_dim) : b_(builder), mesh_dim_(static_cast<int>(mesh_dim)) {}

  Placements placed(const Placement& placement) const {
    Placements placements(b_.mesh_shape.size());
    placements[mesh_dim_] = placement;
    return placements;
  }
  int64_t ranks() const { return b_.mesh_shape[mesh_dim_]; }
  JsonMembers along(JsonMembers args = {}) const {
    args.emplace_back("mesh_dim", json_quote(std::to_string(mesh_dim_)));
    return args;
  }

  std::string to_local(const Variable& x, const Placement& placement, bool has_pending_gradient = false) {
    return b_.step("to_local", {b_.redistribute(x, placed(placement)).name}, gradient(has_pending_gradient));
  }
  /// The result must be `twin`, which placed ops have computed.
  Variable from_local(const std::string& local, const Placement& placement, Variable twin,
                      bool has_pending_gradient = false) {
    JsonMembers args = gradient(has_pending_gradient);
    args.insert(args.end(), {{"placements", placements_json(placed(placement))}, {"shape", to_string(twin.shape())}});
    JsonMembers expect;
    if (!is_half(twin.dtype())) expect.emplace_back("expect", json_object({{"equals", json_quote(twin.name)}}));
    twin.name = b_.step("from_local", {local}, args, expect);
    return b_.results.emplace_back(twin);
  }

 private:
  JsonMembers gradient(bool is_pending) const {
    if (!is_pending) return {};
    return {{"grad_placements", placements_json(placed(Placement::partial()))}};
  }

  Builder& b_;
  int mesh_dim_;
};

Section any_section(Builder& b) { return {b, b.random.below(b.mesh_shape.size())}; }

/// Reduces any Partial first, so that per-rank code and its twin start from the same values.
Variable settled(Builder& b, const Variable& x) {
  return b.redistribute(x, b.placements(x.value.ndim(), x.dtype(), false));
}

Variable sum_by_hand(Builder& b, Section section, const Variable& x, int all_reduces) {
  const OpCall sum{"sum", {x}, {{"dim", "0"}}};
  const Variable twin = b.call(sum)[0];
  std::string local = b.step(sum.op, {section.to_local(x, Placement::shard(0))}, sum.args);
  for (int i = 0; i < all_reduces; ++i) {
    local = b.step("all_reduce", {local}, section.along({{"backward", R"("identity")"}}));
  }
  return section.from_local(local, Placement::replicate(), twin);
}

enum class WeightGradient : uint8_t { Declared, AllReduced, Forgotten };

Variable data_parallel(Builder& b, Section section, const Variable& x, const Variable& weight, WeightGradient how) {
  const Variable twin = b.call({"mul", {x, weight}})[0];
  std::string local = section.to_local(weight, Placement::replicate(), how == WeightGradient::Declared);
  if (how == WeightGradient::AllReduced) {
    local = b.step("identity", {local}, section.along({{"backward", R"("all_reduce")"}}));
  }
  return section.from_local(b.step("mul", {section.to_local(x, Placement::shard(0)), local}), Placement::shard(0),
                            twin);
}

void add_op(Builder& b) { b.call(random_call(b)); }

void add_redistribution(Builder& b) {
  const Variable x = b.any(0, false);
  b.results.push_back(b.redistribute(x, b.placements(x.value.ndim(), x.dtype(), true)));
}

void add_local_op(Builder& b) {
  const Variable x = b.any(0, true);
  Variable result = b.evaluate({"tanh", {x}})[0];
  const Placements placements = b.placements(x.value.ndim(), x.dtype(), false);
  const std::string local = b.step("tanh", {b.step("to_local", {b.redistribute(x, placements).name})});
  result.name =
      b.step("from_local", {local}, {{"placements", placements_json(placements)}, {"shape", to_string(x.shape())}});
  b.results.push_back(result);
}

void add_sum_by_hand(Builder& b) {
  const Variable x = settled(b, b.any(1, true));
  sum_by_hand(b, any_section(b), x, 1);
}

void add_data_parallel(Builder& b) {
  const Variable x = settled(b, b.any(2, true));
  const Variable weight = settled(b, b.operand({x.shape().back()}, x.dtype()));
  const WeightGradient how = b.random.one_in(2) ? WeightGradient::Declared : WeightGradient::AllReduced;
  data_parallel(b, any_section(b), x, weight, how);
}

void add_collective(Builder& b) {
  Section section = any_section(b);
  const int64_t rows = b.random.between(1, 3);
  const Variable x = settled(b, b.operand({rows * section.ranks(), 2 * section.ranks()}, b.float_dtype()));
  const auto run = [&](std::string_view op, const Placement& from, const JsonMembers& args, bool is_pending = false) {
    return b.step(op, {section.to_local(x, from, is_pending)}, section.along(args));
  };
  const auto rolled = [&] { return b.call({"roll", {x}, {{"shifts", std::to_string(rows)}, {"dims", "0"}}})[0]; };
  const Placement replica = Placement::replicate();
  const Placement by_rows = Placement::shard(0);
  const Placement by_columns = Placement::shard(1);
  switch (b.random.below(7)) {
    case 0:
      section.from_local(run("all_gather", by_columns, {{"dim", "1"}}), replica, x, true);
      break;
    case 1:
      section.from_local(run("reduce_scatter", Placement::partial(), {}), by_rows, x);
      break;
    case 2:
      section.from_local(run("all_to_all", by_rows, {{"split_dim", "1"}, {"concat_dim", "0"}}), by_columns, x);
      break;
    case 3:
      section.from_local(run("all_reduce", Placement::partial(), {}), replica, x, true);
      break;
    case 4:
      section.from_local(run("broadcast", replica, {}, true), replica, x, true);
      break;
    case 5: {
      const Variable twin = rolled();
      section.from_local(run("permute_ranks", by_rows, {{"shift", "1"}}), by_rows, twin);
      break;
    }
    default: {
      const std::string sent = run("isend", by_rows, {{"shift", "1"}});
      const JsonMembers message{
          {"shift", "1"}, {"shape", to_string(Dims{rows, x.shape()[1]})}, {"dtype", json_quote(name_of(x.dtype()))}};
      const std::string received = b.step("recv", {}, section.along(message));
      b.add_step({{"op", R"("wait")"}, {"in", json_strings({sent})}});
      section.from_local(received, by_rows, rolled());
    }
  }
}

void add_unshard(Builder& b) {
  const Section section = any_section(b);
  const DType dtype = b.float_dtype();
  Variables parts{b.leaf(b.shape(1, 2), dtype, {.placements = section.placed(Placement::shard(0))}),
                  b.leaf(b.shape(2, 2), dtype, {.placements = section.placed(Placement::shard(1))})};
  const std::string inputs = json_strings({parts[0].name, parts[1].name});
  for (Variable& part : parts) part.name = b.fresh_name();
  b.add_step({{"op", R"("unshard")"},
              {"in", inputs},
              {"args", json_object(section.along())},
              {"out", json_strings({parts[0].name, parts[1].name})}});
  b.results.insert(b.results.end(), parts.begin(), parts.end());
}

void add_foreach(Builder& b) {
  const bool is_norm = b.random.one_in(2);
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Variables results;
  for (int i = 0; i < 2; ++i) {
    const Variable x = b.any(0, true);
    results.push_back(b.evaluate(is_norm ? OpCall{"linalg_vector_norm", {x}} : OpCall{"mul", {x, x}})[0]);
    inputs.push_back(x.name);
    outputs.push_back(results.back().name);
  }
  b.add_step({{"op", json_quote(is_norm ? "_foreach_norm" : "_foreach_mul")},
              {"in", json_array(std::vector(is_norm ? 1 : 2, json_strings(inputs)))},
              {"out", json_strings(outputs)}});
  b.results.insert(b.results.end(), results.begin(), results.end());
}

/// The loss weighs each element of the latest results differently.
void add_backward(Builder& b) {
  std::string loss;
  int terms = 0;
  for (auto result = b.results.rbegin(); result != b.results.rend() && terms < 3; ++result) {
    if (!result->requires_grad) continue;
    const Variable weights = b.leaf(result->shape(), result->dtype(), {.shows_faults = true});
    const std::string term = b.step("sum", {b.step("mul", {result->name, weights.name})});
    loss = terms++ == 0 ? term : b.step("add", {loss, term});
  }
  if (terms > 0) b.add_step({{"op", R"("backward")"}, {"in", json_strings({loss})}});
}

/// Gives the name at which the fault must be found.
std::string plant(Builder& b, PlantedFault fault) {
  const Section section(b, 0);
  const Variable x = b.leaf({b.random.between(4, 9), 3}, DType::Float32, {.shows_faults = true});
  if (fault == PlantedFault::WrongRule) {
    const Rule rule{{section.placed(Placement::shard(0))}, {section.placed(Placement::shard(0))}};
    return b.step(b.random.pick(std::array{"cumsum", "softmax"}), {x.name}, {{"dim", "0"}},
                  {{"rule", json_quote(to_string(rule))}});
  }
  if (fault != PlantedFault::WrongGradPlacements) {
    return sum_by_hand(b, section, x, fault == PlantedFault::DroppedAllReduce ? 0 : 2).name;
  }
  const Variable weight = b.leaf({3}, DType::Float32, {.shows_faults = true});
  data_parallel(b, section, x, weight, WeightGradient::Forgotten);
  return weight.name + ".grad";
}

}  // namespace
}  // namespace generated

RandomProgram random_program(uint64_t seed, PlantedFault fault) {
  using namespace generated;
  Builder b(seed, fault == PlantedFault::None ? 1 : 2);
  for (int64_t left = b.random.between(2, 8); left > 0;) {
    const auto add_other =
        b.random.pick(std::array{add_redistribution, add_redistribution, add_local_op, add_sum_by_hand,
                                 add_data_parallel, add_collective, add_collective, add_unshard, add_foreach});
    try {
      (b.random.one_in(4) ? add_other : add_op)(b);
      --left;
    } catch (const Refusal&) {
      continue;
    }
  }
  std::string fails_at = fault == PlantedFault::None ? "" : plant(b, fault);
  add_backward(b);
  return {b.json(), std::move(fails_at)};
}

}  // namespace shardsim::internal
