#include "tests/support/random_program.hpp"

#include "tests/support/random_program_patterns.hpp"

namespace shardsim::internal {
namespace generated {
namespace {

Section any_section(Builder& b) { return {b, b.random.below(b.mesh_shape.size())}; }

/// Reduces any Partial first, so that per-rank code and its twin start from the same values.
Variable settled(Builder& b, const Variable& x) {
  return b.redistribute(x, b.placements(x.value.ndim(), x.dtype(), false));
}

void add_op(Builder& b) { b.call(random_call(b)); }

void add_random_op(Builder& b) {
  const Variable x = b.any(0, true);
  const std::string op = b.random.pick(std::array{"dropout", "dropout", "rand_like", "randn_like"});
  const JsonMembers args =
      op == "dropout" ? JsonMembers{{"p", b.random.pick(std::array{"0.1", "0.5"})}} : JsonMembers{};
  b.drawn.push_back({b.step(op, {x.name}, args), x.value, x.requires_grad && op == "dropout"});
}

void add_redistribution(Builder& b) {
  const Variable x = b.any(0, false);
  b.results.push_back(b.redistribute(x, b.placements(x.value.ndim(), x.dtype(), true)));
}

void add_visit_to_other_mesh(Builder& b) {
  const Variable x = b.any(1, true);
  Variable result = b.evaluate({"tanh", {x}})[0];
  const JsonMembers there{{"to_mesh", R"("side")"},
                          {"placements", json_quote(b.random.pick(std::array{"R", "S(0)", "S(-1)", "P(sum)"}))}};
  const JsonMembers back{{"to_mesh", b.main_mesh()},
                         {"placements", placements_json(b.placements(x.value.ndim(), x.dtype(), true))}};
  result.name = b.step("redistribute", {b.step("tanh", {b.step("redistribute", {x.name}, there)})}, back);
  b.results.push_back(result);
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
  const OpCall sum{"sum", {settled(b, b.any(1, true))}, {{"dim", "0"}}};
  Section section = any_section(b);
  const Variable twin = b.call(sum)[0];
  const std::string local = b.step(sum.op, {section.to_local(sum.inputs[0], Placement::shard(0))}, sum.args);
  section.from_local(b.step("all_reduce", {local}, section.along({{"backward", R"("identity")"}})),
                     Placement::replicate(), twin);
}

void add_data_parallel(Builder& b) {
  const Variable x = settled(b, b.any(2, true));
  const Variable weight = settled(b, b.operand({x.shape().back()}, x.dtype()));
  const bool declares_gradient = b.random.one_in(2);
  Section section = any_section(b);
  const Variable twin = b.call({"mul", {x, weight}})[0];
  std::string local = section.to_local(weight, Placement::replicate(), declares_gradient);
  if (!declares_gradient) local = b.step("identity", {local}, section.along({{"backward", R"("all_reduce")"}}));
  section.from_local(b.step("mul", {section.to_local(x, Placement::shard(0)), local}), Placement::shard(0), twin);
}

void add_mask(Builder& b) { masked(b, b.any(1, true)); }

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
      const std::string sent = run("isend", by_rows, {{"shift", "1"}, {"batch", R"("ring")"}});
      const JsonMembers message{{"shift", "1"},
                                {"shape", to_string(Dims{rows, x.shape()[1]})},
                                {"dtype", json_quote(name_of(x.dtype()))},
                                {"batch", R"("ring")"}};
      const std::string received = b.step("irecv", {}, section.along(message));
      b.add_step({{"op", R"("wait")"}, {"in", json_strings({received, sent})}});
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
  b.results.insert(b.results.end(), b.drawn.begin(), b.drawn.end());
  for (auto result = b.results.rbegin(); result != b.results.rend() && terms < 3; ++result) {
    if (!result->requires_grad || !is_finite(result->value)) continue;
    const Variable weights = b.leaf(result->shape(), result->dtype(), {.shows_faults = true, .scale = 1});
    const std::string term = b.step("sum", {b.step("mul", {result->name, weights.name})});
    loss = terms++ == 0 ? term : b.step("add", {loss, term});
  }
  if (terms > 0) b.add_step({{"op", R"("backward")"}, {"in", json_strings({loss})}});
}

void add_pattern(Builder& b) { b.random.pick(patterns()).write(b, any_section(b), false); }

}  // namespace
}  // namespace generated

RandomProgram random_program(uint64_t seed, bool has_fault) {
  using namespace generated;
  Builder b(seed, has_fault ? 2 : 1);
  for (int64_t left = b.random.between(2, 8); left > 0;) {
    const auto add_other = b.random.pick(
        std::array{add_redistribution, add_redistribution, add_visit_to_other_mesh, add_local_op, add_sum_by_hand,
                   add_data_parallel, add_collective, add_collective, add_unshard, add_foreach, add_mask, add_mask,
                   add_random_op, add_pattern, add_pattern, add_pattern, add_pattern, add_pattern});
    try {
      const size_t first = b.step_count();
      const auto add = b.random.one_in(3) ? add_other : add_op;
      add(b);
      // A pattern may hold a backward, which no recomputed block can.
      if (add != add_pattern && b.random.one_in(6)) b.recompute_from(first);
      --left;
    } catch (const Refusal&) {
      continue;
    }
  }
  RandomProgram program;
  while (has_fault && program.fails_at.empty()) {
    const Pattern pattern = b.random.pick(patterns());
    program.fault = pattern.name;
    try {
      program.fails_at = pattern.write(b, {b, 0}, true);
    } catch (const Refusal&) {
      continue;
    }
  }
  add_backward(b);
  program.json = b.json();
  return program;
}

}  // namespace shardsim::internal
