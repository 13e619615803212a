// The commands that describe layouts and check nothing: `plan` and `show`.
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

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

/// "4-7,0,2" or "[0, 2]"; the mesh's first ranks if it is empty.
std::vector<int> parse_ranks(std::string_view given, int count, std::string_view flag) {
  std::vector<int> ranks(given.empty() ? count : 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::string text = folded(given);
  std::erase_if(text, [](char letter) { return letter == '[' || letter == ']'; });
  for (const std::string& item : words_of(replaced(text, ",", " "))) {
    const char* const end = item.data() + item.size();
    int first = 0;
    std::from_chars_result read = std::from_chars(item.data(), end, first);
    int last = first;
    if (read.ec == std::errc() && read.ptr != end && *read.ptr == '-') read = std::from_chars(read.ptr + 1, end, last);
    if (read.ec != std::errc() || read.ptr != end || first < 0 || last < first || last >= limits::ranks)
      refuse("{}: expected ranks below {}, such as 0-3 or 4,6,8, not {}", flag, limits::ranks, in_quotes(item));
    for (int rank = first; rank <= last && std::ssize(ranks) <= count; ++rank) ranks.push_back(rank);
  }
  if (std::ssize(ranks) != count) refuse("{} must list the mesh's {} ranks", flag, count);
  return ranks;
}

/// A mesh that does not yet know how many ranks its world has.
struct Arrangement {
  /// Its flags begin with `prefix`.
  Arrangement(const MeshOptions& options, const std::string& prefix)
      : alone(parse_sizes(options.shape, prefix + "mesh"), options.names),
        ranks(parse_ranks(options.ranks, alone.size(), prefix + "ranks")) {}

  int least_world_size() const { return std::ranges::max(ranks) + 1; }
  Mesh in_world(int size) const { return Mesh::over(size, alone.shape(), alone.names(), ranks); }

  Mesh alone;
  std::vector<int> ranks;
};

Spec spec_of(const TensorOptions& options, const Mesh& mesh) {
  return {mesh, parse_sizes(options.shape, "--shape"), parse_dtype(options.dtype),
          parse_placements(options.placements)};
}

std::string describe_steps(const Mesh& mesh, DType dtype, const Plan& plan) {
  std::string text;
  for (const PlanStep& step : plan.steps) {
    text += fmt::format("{}: {} -> {}, {:.0f} bytes\n", printable(describe_call(step.kind, mesh, step.dims)),
                        to_string(step.from), to_string(step.to), step.bytes(dtype));
  }
  return text;
}

double bytes_of(double elements, const Spec& spec) { return std::ceil(elements * size_of(spec.dtype())); }

bool has_lower_bound(const Spec& from, const Spec& to) {
  return from.layout().pending().empty() && to.layout().pending().empty();
}

std::string describe_plan(const Spec& from, const Spec& to) {
  const Plan plan = make_plan(from.layout(), to.layout());
  std::string text = describe_steps(from.mesh(), from.dtype(), plan);
  text += fmt::format("{} collective(s), {:.0f} bytes a rank", plan.calls(), bytes_of(plan.elements(), from));
  if (has_lower_bound(from, to)) {
    text += fmt::format("; the neediest rank lacks {:.0f}",
                        bytes_of(static_cast<double>(lower_bound_elements(from.layout(), to.layout())), from));
  }
  return text + "\n";
}

std::string describe_handover(const Spec& from, const Spec& to) {
  const Handover handover = plan_handover(from, to);
  std::string text = describe_steps(from.mesh(), from.dtype(), handover.before);
  text += fmt::format("{}: {} on {} -> {} on {}, {:.0f} bytes\n", describe_sends(handover),
                      to_string(handover.sends_pieces ? from.layout() : handover.sends->from()),
                      printable(describe_mesh(from.mesh())), to_string(handover.arrived),
                      printable(describe_mesh(to.mesh())), bytes_of(handover.sends->elements(), from));
  text += describe_steps(to.mesh(), to.dtype(), handover.after);
  return fmt::format("{}{} collective(s), {:.0f} bytes a rank{}\n", text, handover.calls(),
                     bytes_of(handover.elements(), from),
                     has_lower_bound(from, to) ? "; no direct sends need less" : "");
}

std::string draw_steps(const std::string& title, const MovePicture& move) {
  BlockMaps maps;
  std::string text;
  for (const auto& [step, blocks] : draw_move(move, maps)) {
    const std::string heading = step.empty() ? title : fmt::format("{}{}", step == "should be" ? "" : "after ", step);
    text += fmt::format("{}\n", text_picture(heading, *blocks, {wants_colour()}));
  }
  return text;
}

/// The first few, as a sweep has thousands.
std::string draw_moves(const Report& report) {
  constexpr int most_drawn = 8;
  std::string text;
  int count = 0;
  for (const ScenarioResult& result : report.scenarios) {
    const std::string owner = report.scenarios.size() > 1 ? result.name + ": " : "";
    for (const MoveResult& move : result.moves) {
      if (++count <= most_drawn && move.picture)
        text += draw_steps(owner + describe_move(move.picture->from, move.picture->to), *move.picture);
    }
  }
  if (count > most_drawn) return fmt::format("{}{} more move(s) are not drawn\n", text, count - most_drawn);
  if (!text.empty()) text.pop_back();
  return text;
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
  if (known.empty()) refuse(R"(there is nothing to draw: no scenario has "tensors" or "redistributions")");
  for (const std::string& name : wanted) {
    if (std::ranges::count(known, name) > 0) continue;
    refuse("{}\n{}", unknown_name("placed tensor", name, known), why_missing(report));
  }
  return drawn;
}

ExitStatus show_file(const ShowOptions& options) {
  const Inputs inputs = read_inputs({options.file});
  const auto run = [&](bool program_only) {
    return run_scenarios(inputs, options.filter, *open_backend("sim", {}),
                         {.run = {.shapes_only = true, .pictures = true}, .program_only = program_only});
  };
  const Report report = run(true);
  for (const std::string& error : report.errors) print_error(error);
  if (!report.scenarios.empty()) {
    const bool has_tensors =
        std::ranges::any_of(report.scenarios, [](const auto& one) { return !one.tensors.empty(); });
    const std::string moves = has_tensors || !options.tensor_names.empty() ? "" : draw_moves(run(false));
    write_whole("",
                moves.empty() ? fmt::to_string(fmt::join(draw_tensors(report, options.tensor_names), "\n")) : moves);
  }
  return report.errors.empty() ? ExitStatus::Passed : ExitStatus::BadInput;
}

}  // namespace

ExitStatus plan_command(const PlanOptions& options) {
  const Arrangement source(options.source.mesh, "--");
  const Arrangement target = options.to_mesh.shape.empty() ? source : Arrangement(options.to_mesh, "--to-");
  const int world_size = std::max(source.least_world_size(), target.least_world_size());
  const Spec from = spec_of(options.source, source.in_world(world_size));
  const Spec to(target.in_world(world_size), from.shape(), from.dtype(), parse_placements(options.to));
  const std::string pictures = options.show ? draw_steps(describe_move(from, to), {from, to}) : "";
  write_whole("", pictures + (from.mesh() == to.mesh() ? describe_plan(from, to) : describe_handover(from, to)));
  return ExitStatus::Passed;
}

ExitStatus show_command(const ShowOptions& options) {
  if (!options.file.empty()) return show_file(options);
  const TensorOptions& tensor = options.tensor;
  if (tensor.mesh.shape.empty() || tensor.shape.empty() || tensor.placements.empty()) {
    refuse("show needs a FILE, or all of --mesh, --shape and --placements; see --help");
  }
  const Arrangement mesh(tensor.mesh, "--");
  const Spec spec = spec_of(tensor, mesh.in_world(mesh.least_world_size()));
  write_whole("", text_picture(describe_tensor(spec), map_blocks(spec.mesh(), spec.layout()), {wants_colour()}));
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
