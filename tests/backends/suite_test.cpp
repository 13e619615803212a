// Runs on the backend that SHARDSIM_TEST_BACKEND names (or a module's path), and compares it with the simulator.
// Under a launcher every process runs it, and process 0 has the results.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/tensor/host_device.hpp"
#include "sim/judges/values/rounding.hpp"
#include "sim/report/formats.hpp"
#include "sim/run/checked_run.hpp"
#include "sim/run/runner.hpp"
#include "sim/runtime/backends.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/other_calls.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;

std::string setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

std::unique_ptr<Backend> backend;

Backend& tested() {
  if (!backend) {
    const std::string name = setting("SHARDSIM_TEST_BACKEND", "");
    if (name.empty() || name == "sim") FAIL("SHARDSIM_TEST_BACKEND must name a backend to compare with the simulator");
    // Under a sanitizer, a process may wait minutes for another.
    const BackendOptions options{.timeout_seconds = std::stod(setting("SHARDSIM_TEST_TIMEOUT", "300"))};
    backend = name.ends_with(".so") ? open_module(name, options) : open_backend(name, options);
    // Registered after the backend's libraries have registered theirs, so that it is closed before they are.
    std::atexit([] { backend.reset(); });
  }
  return *backend;
}

const Mesh mesh({2, 2}, {"dp", "tp"}, {2, 0, 3, 1});

struct Outcome {
  std::string complaint;
  Tensors shards;
};

Outcome outcome_on(Backend& where, const std::function<Values(CheckedRun&)>& program) {
  CheckedRun run(mesh.world_size(), mesh, where, {});
  run.begin_step({"result"});
  Outcome outcome;
  try {
    const Values results = program(run);
    run.run(true);
    for (const Failure& failure : run.log().take_failures()) outcome.complaint += failure.message;
    for (const Value& result : results) {
      const Shards shards = result->local->data.map != nullptr ? run.engine().shards_of(result->local) : Shards{};
      for (int rank = 0; rank < mesh.world_size() && shards.has(rank); ++rank)
        outcome.shards.push_back(shards.on(rank));
    }
  } catch (const Refusal&) {
    outcome.complaint = "refused";
  }
  return outcome;
}

/// False if both refuse it.
bool check_against_simulator(const std::function<Values(CheckedRun&)>& program) {
  const Outcome wanted = outcome_on(*make_simulator(), program);
  const Outcome got = outcome_on(tested(), program);
  if (tested().process() != 0) return wanted.complaint.empty();
  CHECK(got.complaint == (wanted.complaint == "refused" ? "refused" : ""));
  CHECK(got.shards.size() == wanted.shards.size());
  for (size_t i = 0; i < std::min(got.shards.size(), wanted.shards.size()); ++i) {
    Tolerance tolerance = rounding_tolerance(wanted.shards[i].dtype(), 64, {});
    tolerance.absolute += tolerance.relative * std::max(1.0, typical_size(wanted.shards[i]));
    const std::optional<Difference> difference = first_difference(got.shards[i], wanted.shards[i], tolerance);
    if (difference)
      FAIL_CHECK("shard " << i << " has " << to_string(difference->got) << ", not " << to_string(difference->wanted));
  }
  return wanted.complaint.empty();
}

/// The op on uneven shards, and then its gradients.
Values call_and_differentiate(CheckedRun& run, const rules::RuleProblem& problem, DType dtype) {
  const std::vector<int64_t> sizes(problem.size_names.size(), 5);
  Values inputs;
  Values leaves;
  for (const rules::RuleInput& input : problem.inputs) {
    Dims shape;
    for (const rules::Size& size : input.shape) shape.push_back(size.at(sizes));
    Fill values;
    if (input.range) values = fill::Range{input.range->low.at(sizes), input.range->high.at(sizes)};
    const Placements placements = shape.empty() ? Placements(2) : Placements{Placement::shard(0), Placement::shard(-1)};
    // An index or a mask keeps its dtype.
    const bool is_data = input.dtype != DType::Bool && (is_floating(input.dtype) || !input.range);
    inputs.push_back(
        run.load({"", Spec(mesh, shape, is_data ? dtype : input.dtype, placements), values}, inputs.size()));
    inputs.back()->requires_grad = is_floating(inputs.back()->dtype());
    if (inputs.back()->requires_grad) leaves.push_back(inputs.back());
  }
  Values results = run.lowering().call(*problem.op, inputs, problem.args);
  if (!results[0]->requires_grad) return results;
  const auto apply = [&](const char* name, const Value& x) {
    return run.lowering().call(builtin(name), {x}, builtin(name).bind({}, 1))[0];
  };
  for (const LeafGradient& found : run.lowering().backward(apply("sum", apply("tanh", results[0])), nullptr, leaves))
    results.push_back(found.gradient);
  return results;
}

TEST_CASE("every op gives the simulator's results and gradients, in every dtype", "[ops]") {
  // Where fewer are asked for, the ops take turns at the dtypes.
  const int most_dtypes = std::stoi(setting("SHARDSIM_TEST_DTYPES_PER_OP", "1000"));
  std::vector<DTypeFacts> dtypes(std::begin(dtype_table), std::end(dtype_table));
  auto calls = other_calls();
  for (const std::string& name : Registry().names()) calls.emplace_back(name, EntryOverrides{});
  for (const auto& call : calls) {
    const std::string& name = call.first;
    const RuleEntry entry = usual_entry(name, call.second);
    int accepted = 0;
    std::ranges::rotate(dtypes, dtypes.begin() + 1);
    for (const DTypeFacts& facts : dtypes) {
      if (accepted == most_dtypes) break;
      const DType dtype = facts.dtype;
      CAPTURE(name, name_of(dtype));
      const auto program = [&](CheckedRun& run) { return call_and_differentiate(run, entry.problem, dtype); };
      accepted += check_against_simulator(program) ? 1 : 0;
    }
    CAPTURE(name);
    CHECK(accepted >= 2);
  }
}

TEST_CASE("every collective gives the simulator's result, in every dtype, with a NaN on any rank", "[collectives]") {
  std::vector<RankCollective> calls{{Kind::AllGather}, {Kind::AllToAll}, {Kind::Broadcast}, {Kind::PermuteRanks}};
  for (const Reduction reduction :
       {Reduction::Sum, Reduction::Avg, Reduction::Max, Reduction::Min, Reduction::Product}) {
    for (const Kind kind : {Kind::AllReduce, Kind::ReduceScatter})
      calls.push_back({kind, nullptr, Placement::partial(reduction)});
  }
  for (const DTypeFacts& facts : dtype_table) {
    const DType dtype = facts.dtype;
    Random random(1);
    std::vector<Scalar> values;
    values.reserve(64);
    for (int i = 0; i < 64; ++i)
      values.push_back(i % 17 == 0 && is_floating(dtype) ? Scalar(std::nan("")) : Scalar(random.between(-1, 2)));
    for (RankCollective call : calls) {
      for (const MeshDims& dims : {MeshDims{0}, MeshDims{1, 0}}) {
        CAPTURE(name_of(dtype), name_of(call.kind), to_string(call.reduction), dims.size());
        const bool ran = check_against_simulator([&](CheckedRun& run) {
          call.groups = run.engine().world().groups(mesh, dims);
          call.concat_dim = call.source = 1;
          if (call.kind == Kind::PermuteRanks) call.sources = ring_sources(call.groups->size, 1);
          const Spec spec(mesh, {16, 4}, dtype, {Placement::shard(0), Placement::shard(0)});
          const Value own =
              run.lowering().to_local(run.load({"", spec, Tensor::of(spec.shape(), dtype, values)}, 0), {});
          run.lowering().collective({Kind::Barrier, call.groups}, nullptr, BackwardAs::Adjoint);
          return Values{run.lowering().collective(call, own, BackwardAs::Adjoint)};
        });
        CHECK(ran == (is_floating(dtype) || !call.reduction.is_partial(Reduction::Avg)));
      }
    }
  }
}

TEST_CASE("the shipped scenarios, rule trials and uneven redistributions pass, with the simulator's counts",
          "[scenarios]") {
  Inputs inputs = read_inputs({setting("SHARDSIM_SOURCE_DIR", SHARDSIM_SOURCE_DIR) + "/scenarios"});
  // With no data, a backend has nothing to do.
  std::erase_if(inputs.scenarios, [](const NamedScenario& one) { return one.node.find("shapes_only").has_value(); });
  inputs.scenarios.push_back({"sweep", Node::parse(R"json({"mesh": {"shape": [2, 2], "ranks": [3, 1, 0, 2]},
    "rules": [{"op": "mean", "inputs": [["n"]], "expect": {"S(0) -> P(avg)": "even"}},
              {"op": "relu", "inputs": [["n"]], "expect": {"P(sum) -> P(sum)": "invalid", "P(max) -> P(max)": "always"}}],
    "redistributions": [{"shape": [7, 1], "dtype": "bfloat16", "from": "*", "to": "*"},
                        {"shape": [5, 3], "from": ["P(norm, 2)", "_S(0, 2)"], "to": "*"}]})json",
                                                   "sweep.json")});
  inputs.scenarios.push_back({"between meshes", Node::parse(R"json({"mesh": {"shape": [4]},
    "meshes": {"old": {"shape": [2, 1], "ranks": [1, 0]}, "new": {"shape": [3], "ranks": [3, 1, 2]}},
    "redistributions": [{"shape": [7, 2], "dtype": "float8_e4m3fn", "mesh": "old", "to_mesh": "new", "from": "*", "to": "*"},
                        {"shape": [5], "dtype": "int8", "mesh": "new", "to_mesh": "old", "from": "*", "to": "*"},
                        {"shape": [4], "mesh": "new", "from": "*", "to": "*"}]})json",
                                                            "meshes.json")});
  const Report wanted = run_scenarios(inputs, "", *make_simulator(), {.all_counterexamples = true});
  const Report got = run_scenarios(inputs, "", tested(), {.all_counterexamples = true});
  if (tested().process() != 0) return;
  INFO(text_report(got, {}));
  CHECK(got.passed());
  REQUIRE(got.scenarios.size() == wanted.scenarios.size());
  for (size_t i = 0; i < got.scenarios.size(); ++i) {
    CHECK(got.scenarios[i].checks_not_run == wanted.scenarios[i].checks_not_run);
    CHECK(got.scenarios[i].checks == wanted.scenarios[i].checks);
    CHECK(text_verdicts(got.scenarios[i].rules) == text_verdicts(wanted.scenarios[i].rules));
  }
}

// The last process never ends, since its exit would free the others. Whoever starts this must kill it after them.
TEST_CASE("a stalled peer ends a collective on a split communicator, and leaves the device usable", "[.stall]") {
  Backend& where = tested();
  const int last = where.process_count() - 1;
  REQUIRE(last > 0);
  // In another order than the world's, so that the group gets a communicator of its own.
  GroupCall group;
  for (int owner = last; owner >= 0; --owner) {
    group.owners.push_back(owner);
    group.send.push_back(contiguous(full({1024}, 1, DType::Int32, where.device(owner))));
    group.receive.push_back(Tensor::empty({1024}, DType::Int32, where.device(owner)));
  }
  const auto all_reduce = [&](const char* what) {
    where.collective(Kind::AllReduce, Fold::Sum, std::span(&group, 1), what);
  };
  const auto first_of = [&](const Tensor& x) { return to_device(x, where.host()).at(0).real(); };

  // This connects the ranks, so that the next one gets as far as its kernel.
  all_reduce("the first all-reduce");
  REQUIRE(first_of(group.receive[last - where.process()]) == where.process_count());
  while (where.process() == last) pause();

  std::string error;
  try {
    all_reduce("the stalled all-reduce");
  } catch (const BackendError& raised) {
    error = raised.what();
  }
  // The first to give up names the time-out, and the others may hear of its abort before their own time is up.
  fmt::print("process {}: {}\n", where.process(), error);
  CHECK_THAT(error, mentions("the stalled all-reduce failed"));
  CHECK_THROWS_WITH(all_reduce("a later all-reduce"), mentions("cannot run, because the stalled all-reduce failed"));
  CHECK(first_of(full({1}, 7, DType::Int32, where.device(where.process()))) == 7);
}

}  // namespace
}  // namespace shardsim::internal
