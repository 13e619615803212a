// CLI11 is slow to compile, so only this file includes it.
#include <CLI/CLI.hpp>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/version.hpp"

namespace shardsim::internal::cli {
namespace {

constexpr int most_threads = 1024;

void add_choice(CLI::App& command, const std::string& flag, std::string& value, const std::string& help,
                const std::vector<std::string>& choices) {
  const auto check = [=](const std::string& given) {
    return std::ranges::count(choices, given) > 0 ? "" : unknown_name(flag.substr(2), given, choices);
  };
  command.add_option(flag, value, help)->check(check)->type_name(CLI::detail::join(choices, "|"));
}

void add_common(CLI::App& command, CommonOptions& options) {
  add_choice(command, "--format", options.format, "The report's format (default text)",
             {"text", "json", "junit", "html"});
  command.add_option("--output", options.output, "Write the report here, whole or not at all")->type_name("FILE");
  command.add_option("--seed", options.seed, "Seed of all random values (default 0)")->type_name("N");
  command.add_option("--threads", options.threads, "Threads to use (default one a core); no result depends on it")
      ->check(CLI::Range(1, most_threads).description(""))
      ->type_name("N");
  command.add_flag("--strict", options.strict, "Make every weak check a failure");
  command.add_flag("--proofs", options.proofs, "Print the proof of every rule that has one");
  command.add_flag("--require-proof", options.require_proof, "Make a failure of every claim that is only tested");
  command.add_flag("--counterexamples", options.counterexamples, "Give every verdict below always a counterexample");
  command.add_flag("--special-values", options.special_values,
                   "Also try rules on NaN, infinities and extreme integers");
}

CLI::App* add_run(CLI::App& app, RunOptions& options, CommonOptions& common) {
  CLI::App* run = app.add_subcommand("run", "Check scenario files");
  run->add_option("PATH", options.paths, "A file, a folder (every .json below it), or - for standard input")
      ->required()
      ->type_name("");
  add_choice(*run, "--backend", options.backend, "Where the ranks run (default sim)", {"sim", "mpi", "cuda"});
  run->add_option("--timeout", options.backend_options.timeout_seconds, "How long to wait for a peer (default 60)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.001, 1e6));
  run->add_option("--filter", options.filter, "Run only the scenarios with this in their name");
  run->add_flag("--shapes-only", options.shapes_only, "Place, plan and check the order, with no data");
  run->add_flag("--no-reference", options.no_reference, "Do not compare results with one device");
  run->add_option("--max-memory", options.max_memory, "Refuse to need more, such as 8G (default 3/4 of the machine's)")
      ->type_name("SIZE");
  add_common(*run, common);
  run->footer(R"(Examples:
  shardsim run scenarios/quickstart.json
  shardsim run scenarios --filter mlp --seed 7
  shardsim run model.json --shapes-only
  shardsim run checks --format junit --output report.xml
  shardsim run checks --format html --output report.html)");
  return run;
}

/// Gives the options that have no default.
std::vector<CLI::Option*> add_tensor(CLI::App& command, TensorOptions& tensor, const std::string& placements_flag) {
  const auto needed = {
      command.add_option("--mesh", tensor.mesh.shape, "The mesh's shape, such as 2x4"),
      command.add_option("--shape", tensor.shape, "The tensor's shape, such as 64,64"),
      command.add_option(placements_flag, tensor.placements, "Placements, one for each mesh dimension")};
  command.add_option("--names", tensor.mesh.names, "The mesh dimensions' names, such as dp,tp")
      ->delimiter(',')
      ->needs(*needed.begin());
  command.add_option("--ranks", tensor.mesh.ranks, "The mesh's ranks, such as 4-7 (default: from 0 up)")
      ->needs(*needed.begin());
  command.add_option("--dtype", tensor.dtype, "Default float32")->needs(*needed.begin());
  return needed;
}

CLI::App* add_plan(CLI::App& app, PlanOptions& options) {
  CLI::App* plan = app.add_subcommand("plan", "Print the plan between two layouts, with its bytes");
  for (CLI::Option* option : add_tensor(*plan, options.source, "--from")) option->required();
  plan->add_option("--to", options.to, "The placements to reach")->required();
  CLI::Option* to_mesh = plan->add_option("--to-mesh", options.to_mesh.shape, "The shape of another mesh to move to");
  plan->add_option("--to-names", options.to_mesh.names, "Its dimensions' names")->delimiter(',')->needs(to_mesh);
  plan->add_option("--to-ranks", options.to_mesh.ranks, "Its ranks, such as 4-7 (default: from 0 up)")->needs(to_mesh);
  plan->add_flag("--show", options.show, "Also draw the layout before and after each step");
  plan->footer(R"help(Examples:
  shardsim plan --mesh 2x4 --names dp,tp --shape 64,64 --from 'S(0),S(1)' --to 'S(1),R'
  shardsim plan --mesh 4 --to-mesh 3 --to-ranks 2-4 --shape 7,5 --from 'S(0)' --to 'S(1)')help");
  return plan;
}

CLI::App* add_show(CLI::App& app, ShowOptions& options) {
  CLI::App* show = app.add_subcommand("show", "Draw which rank holds which block of a tensor");
  CLI::Option* file = show->add_option("FILE", options.file, "A scenario file, or - for standard input")->type_name("");
  show->add_option("TENSOR", options.tensor_names, "Its tensors or results to draw (default: those of \"tensors\")")
      ->type_name("");
  show->add_option("--filter", options.filter, "Only the scenarios with this in their name")->needs(file);
  for (CLI::Option* option : add_tensor(*show, options.tensor, "--placements")) option->excludes(file);
  show->footer(R"help(Examples:
  shardsim show --mesh 2x2 --shape 10,6 --placements 'S(0),S(1)'
  shardsim show scenarios/quickstart.json h w1.grad)help");
  return show;
}

CLI::App* add_rules(CLI::App& app, RulesOptions& options, CommonOptions& common) {
  CLI::App* rules = app.add_subcommand("rules", "Find the sharding rules that hold for an op");
  EntryOverrides& overrides = options.overrides;
  rules->add_option("OP", options.op, "An op's name, such as mm or aten.mm.default")->required()->type_name("");
  // With extra arguments allowed, CLI11 would split "[m, k]" into two values.
  rules->add_option("--input", overrides.inputs, "An operand's shape, such as m,k; once for each operand")
      ->allow_extra_args(false)
      ->type_name("SHAPE");
  rules->add_option("--arg", overrides.args, "An argument of the op, such as dim=1; once for each")
      ->allow_extra_args(false)
      ->type_name("NAME=VALUE");
  rules->add_option("--world-sizes", overrides.world_sizes, "Numbers of ranks to try (default 2,3,4)")
      ->type_name("LIST");
  rules->add_option("--mesh-shapes", overrides.mesh_shapes, "Meshes to try in their place, such as [[2,2]]")
      ->type_name("LIST");
  add_common(*rules, common);
  rules->footer(R"(Examples:
  shardsim rules mm
  shardsim rules mean --input m,n --arg dim=0 --counterexamples)");
  return rules;
}

}  // namespace

ExitStatus dispatch(int argc, const char* const* argv) {
  CLI::App app("Checks sharding rules, redistributions and sharded programs, with all ranks in one process.",
               "shardsim");
  app.set_version_flag("--version", std::string("shardsim ") + version);
  app.require_subcommand(0, 1);

  CommonOptions common;
  RunOptions run_options;
  RulesOptions rules_options;
  std::vector<std::string> op_names;
  const CLI::App* run = add_run(app, run_options, common);
  const CLI::App* rules = add_rules(app, rules_options, common);
  PlanOptions plan_options;
  const CLI::App* plan = add_plan(app, plan_options);
  ShowOptions show_options;
  const CLI::App* show = add_show(app, show_options);
  std::string starter = "scenario.json";
  CLI::App* init = app.add_subcommand("init", "Write a scenario to start from, and the schema for editors");
  init->add_option("FILE", starter, "Default scenario.json; - for standard output")->type_name("");
  init->footer("Example:\n  shardsim init checks/mlp.json");
  const CLI::App* schema = app.add_subcommand("schema", "Print the JSON Schema of scenario files");
  CLI::App* ops = app.add_subcommand("ops", "List the ops and steps, with their operands and arguments");
  ops->add_option("OP", op_names, "List only these")->type_name("");
  ops->footer("Example:\n  shardsim ops softmax mm");
  const CLI::App* backends = app.add_subcommand("backends", "List the backends, and say which can run here");
  app.footer(R"(Examples:
  shardsim init && shardsim run scenario.json
  shardsim rules mm
  shardsim show --mesh 2x2 --shape 10,6 --placements 'S(0),R'
  shardsim ops softmax

Exit status: 0 all passed, 1 a check failed, 2 bad input or usage, 3 the backend is unavailable or failed.)");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitStatus::Passed;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    const CLI::App& command = chosen.empty() ? app : *chosen.front();
    if (const std::vector<std::string> extras = command.remaining(); !extras.empty()) {
      if (extras[0].starts_with("--")) {
        std::vector<std::string> flags;
        for (const CLI::Option* option : command.get_options()) flags.push_back(option->get_name());
        refuse_unknown("option", extras[0], flags);
      }
      if (chosen.empty()) {
        std::vector<std::string> commands;
        for (const CLI::App* known : app.get_subcommands({})) commands.push_back(known->get_name());
        refuse_unknown("command", extras[0], commands);
      }
    }
    refuse("{}; see --help", error.what());
  }

  if (common.output == "-" || common.output == "/dev/stdout") common.output.clear();
  if (run->parsed()) return run_command(run_options, common);
  if (rules->parsed()) return rules_command(rules_options, common);
  if (plan->parsed()) return plan_command(plan_options);
  if (show->parsed()) return show_command(show_options);
  if (init->parsed()) return init_command(starter);
  if (schema->parsed()) return schema_command();
  if (ops->parsed()) return ops_command(op_names);
  if (backends->parsed()) return backends_command();
  std::cerr << app.help();
  return ExitStatus::BadInput;
}

}  // namespace shardsim::internal::cli
