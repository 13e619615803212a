// The commands that check something and report it: `run` and `rules`.
#include <charconv>

#include "core/base/text.hpp"
#include "sim/input/safetensors.hpp"
#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"
#include "sim/run/runner.hpp"
#include "sim/runtime/memory_limit.hpp"
#include "sim/runtime/threads.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/progress_bar.hpp"

namespace shardsim::internal::cli {
namespace {

uint64_t parse_seed(std::string_view text) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size()) {
    refuse("--seed: expected an integer from 0 to 2^64 - 1, not {}", in_quotes(text));
  }
  return seed;
}

ScenarioSettings settings_for(const RunOptions& options, const CommonOptions& common) {
  return {.run = {.seed = parse_seed(common.seed),
                  .shapes_only = options.shapes_only,
                  .reference = !options.no_reference,
                  .max_memory = options.max_memory.empty() ? default_memory() : parse_memory(options.max_memory),
                  .pictures = common.format == "html",
                  .require_proof = common.require_proof},
          .all_counterexamples = common.counterexamples,
          .special_values = common.special_values,
          .strict = common.strict};
}

std::string rerun_flags(const RunOptions& options, const CommonOptions& common) {
  std::string flags;
  if (options.backend != RunOptions().backend) flags += " --backend " + options.backend;
  if (common.seed != CommonOptions().seed) flags += " --seed " + common.seed;
  if (!options.max_memory.empty()) flags += " --max-memory " + shell_word(options.max_memory);
  if (options.shapes_only) flags += " --shapes-only";
  if (options.no_reference) flags += " --no-reference";
  if (common.special_values) flags += " --special-values";
  if (common.require_proof) flags += " --require-proof";
  if (common.strict) flags += " --strict";
  return flags;
}

ExitStatus status_of(const Report& report) {
  if (!report.errors.empty()) return ExitStatus::BadInput;
  return report.passed() ? ExitStatus::Passed : ExitStatus::Failed;
}

/// The files that a scenario's tensors are read from. It may yet turn out to be bad input, so its form is not trusted.
std::vector<std::string> tensor_files_of(const Node& scenario) {
  std::vector<std::string> files;
  const std::optional<Node> tensors = scenario.is_object() ? scenario.find("tensors") : std::nullopt;
  if (!tensors || !tensors->is_object()) return files;
  for (const auto& [name, entry] : tensors->members()) {
    const std::optional<Node> file = entry.is_object() ? entry.find("file") : std::nullopt;
    if (file && file->is_string()) files.push_back(stored_path(*file));
  }
  return files;
}

/// An earlier report in a folder is passed over. Any other input must not be overwritten.
Inputs inputs_besides(const std::string& output, const std::vector<std::string>& paths) {
  const auto is_output = [&](const std::string& path) {
    std::error_code missing;
    return std::filesystem::is_regular_file(path, missing) && std::filesystem::equivalent(path, output, missing);
  };
  Inputs inputs = read_inputs(paths);
  if (output.empty()) return inputs;
  const size_t reports = std::erase_if(inputs.scenarios, [&](const NamedScenario& input) {
    const Node& node = input.node;
    return node.is_object() && node.find("passed") && node.find("scenarios") && is_output(node.file());
  });
  const auto reads_output = [&](const NamedScenario& input) {
    return std::ranges::any_of(tensor_files_of(input.node), is_output);
  };
  const bool is_redirected = std::ranges::count(paths, "-") > 0 && is_output("/dev/stdin");
  if ((reports == 0 && std::ranges::any_of(inputs.files, is_output)) || is_redirected ||
      std::ranges::any_of(inputs.scenarios, reads_output)) {
    refuse("--output: {} is an input, and is left as it is", output);
  }
  if (inputs.scenarios.empty() && inputs.errors.empty()) refuse("there is nothing to check but the report {}", output);
  return inputs;
}

Report run_with_progress(Inputs inputs, std::string_view filter, Backend& backend, const ScenarioSettings& settings,
                         int threads) {
  ProgressBar bar(backend.process() == 0);
  Report report;
  with_threads(threads, [&] { report = run_scenarios(std::move(inputs), filter, backend, settings, std::ref(bar)); });
  return report;
}

}  // namespace

ExitStatus run_command(const RunOptions& options, const CommonOptions& common) {
  const ScenarioSettings settings = settings_for(options, common);
  check_writable(common.output);
  const std::unique_ptr<Backend> backend = open_backend(options.backend, options.backend_options);
  const Report report = run_with_progress(inputs_besides(common.output, options.paths), options.filter, *backend,
                                          settings, common.threads);
  if (backend->process() == 0) {
    publish(report, common.format, common.output,
            {.rerun_flags = rerun_flags(options, common), .shows_proofs = common.proofs},
            [&](const TextStyle& style) { return text_report(report, style); });
  }
  // A launcher stops the job when one process fails, so none may end before the report is out.
  const std::string status =
      backend->share(std::to_string(static_cast<int>(status_of(report))), "the end of the run")[0];
  return static_cast<ExitStatus>(std::stoi(status));
}

ExitStatus rules_command(const RulesOptions& options, const CommonOptions& common) {
  const ScenarioSettings settings = settings_for({}, common);
  check_writable(common.output);
  const std::string name(command_line_name);
  const Node entry = Node::object(default_entry(Registry(), options.op, options.overrides), name);
  const Node scenario = Node::object({{"rules", Node::list({entry})}}, name);
  const std::unique_ptr<Backend> backend = open_backend("sim", {});
  const Report report = run_with_progress({{{options.op, scenario}}, {}}, "", *backend, settings, common.threads);
  publish(report, common.format, common.output, {}, [&](const TextStyle&) -> std::string {
    if (report.scenarios.empty()) return "";
    return fmt::format("{}\nas an entry of \"rules\": {}\n",
                       text_verdicts(report.scenarios.front().rules, common.proofs), printable(entry.dump()));
  });
  return status_of(report);
}

}  // namespace shardsim::internal::cli
