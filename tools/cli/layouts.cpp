// The commands that describe layouts and check nothing: `plan` and `show`.
#include <fmt/ranges.h>

#include <cmath>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"
#include "sim/report/pictures/frames.hpp"
#include "sim/run/runner.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

/// "2x4", "2,4", "(2, 4)" or "[2, 4]".
Dims parse_sizes(std::string_view given, const std::string& flag) {
  std::string text = folded(given);
  std::erase_if(text, [](char letter) { return std::string_view("[]()").find(letter) != std::string::npos; });
  std::ranges::replace(text, 'x', ',');
  return read_shape(Node::parse("[" + text + "]", flag));
}

Spec spec_of(const TensorOptions& options) {
  return {Mesh(parse_sizes(options.mesh, "--mesh"), options.names), parse_sizes(options.shape, "--shape"),
          parse_dtype(options.dtype), parse_placements(options.placements)};
}

std::string describe_plan(const Spec& from, const Spec& to, const Plan& plan) {
  const auto bytes = [&](double elements) { return std::ceil(elements * size_of(from.dtype())); };
  std::string text;
  for (const PlanStep& step : plan.steps) {
    text += fmt::format("{}: {} -> {}, {:.0f} bytes\n", printable(describe_call(step.kind, from.mesh(), step.dims)),
                        to_string(step.from), to_string(step.to), step.bytes(from.dtype()));
  }
  text += fmt::format("{} collective(s), {:.0f} bytes a rank", plan.calls(), bytes(plan.elements()));
  if (from.layout().pending().empty() && to.layout().pending().empty()) {
    text += fmt::format("; the neediest rank lacks {:.0f}",
                        bytes(static_cast<double>(lower_bound_elements(from.layout(), to.layout()))));
  }
  return text + "\n";
}

std::string why_missing(const Report& report) {
  for (const ScenarioResult& result : report.scenarios) {
    for (const auto* failures : {&result.expected_failures, &result.failures}) {
      const auto fault =
          std::ranges::find_if(*failures, [](const Failure& one) { return one.kind != FailureKind::Expectation; });
      if (fault != failures->end()) return fmt::format("the program stops at {}: {}", fault->at, fault->message);
    }
  }
  return "a per-rank tensor has no layout to draw";
}

/// Refuses a name that no scenario has.
std::vector<std::string> draw_tensors(const Report& report, const std::vector<std::string>& wanted) {
  std::vector<std::string> drawn;
  std::vector<std::string> known;
  for (const ScenarioResult& result : report.scenarios) {
    const std::string owner = report.scenarios.size() > 1 ? result.name + ": " : "";
    for (const TensorPicture& tensor : result.tensors) {
      known.push_back(tensor.name);
      if (wanted.empty() ? !tensor.is_declared : std::ranges::count(wanted, tensor.name) == 0) continue;
      drawn.push_back(
          text_picture(fmt::format("{}{}, line {}, {}", owner, tensor.name, tensor.line, describe_tensor(tensor.spec)),
                       map_blocks(tensor.spec.mesh(), tensor.spec.layout()), {wants_colour()}));
    }
  }
  if (known.empty()) refuse(R"(there is nothing to draw: no scenario has "tensors")");
  for (const std::string& name : wanted) {
    if (std::ranges::count(known, name) > 0) continue;
    refuse("{}\n{}", unknown_name("placed tensor", name, known), why_missing(report));
  }
  return drawn;
}

ExitStatus show_file(const ShowOptions& options) {
  const Report report = run_scenarios(read_inputs({options.file}), options.filter, *open_backend("sim", {}),
                                      {.run = {.shapes_only = true, .pictures = true}, .program_only = true});
  for (const std::string& error : report.errors) print_error(error);
  if (!report.scenarios.empty())
    write_whole("", fmt::to_string(fmt::join(draw_tensors(report, options.tensor_names), "\n")));
  return report.errors.empty() ? ExitStatus::Passed : ExitStatus::BadInput;
}

}  // namespace

ExitStatus plan_command(const PlanOptions& options) {
  const Spec from = spec_of(options.source);
  const Spec to = from.with(parse_placements(options.to));
  const Plan plan = make_plan(from.layout(), to.layout());
  std::string text;
  if (options.show) {
    BlockMaps maps;
    for (const auto& [step, blocks] : draw_plan(from, plan, maps)) {
      text += text_picture(step.empty() ? describe_tensor(from) : "after " + step, *blocks, {wants_colour()}) + "\n";
    }
  }
  write_whole("", text + describe_plan(from, to, plan));
  return ExitStatus::Passed;
}

ExitStatus show_command(const ShowOptions& options) {
  if (!options.file.empty()) return show_file(options);
  const TensorOptions& tensor = options.tensor;
  if (tensor.mesh.empty() || tensor.shape.empty() || tensor.placements.empty()) {
    refuse("show needs a FILE, or all of --mesh, --shape and --placements; see --help");
  }
  const Spec spec = spec_of(tensor);
  write_whole("", text_picture(describe_tensor(spec), map_blocks(spec.mesh(), spec.layout()), {wants_colour()}));
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
