#include "core/plan/plan.hpp"

#include <cmath>

#include "core/layout/spec.hpp"
#include "sim/scenario/fields.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

/// "2x4", "2,4" or "[2, 4]".
Dims parse_sizes(std::string text, const std::string& flag) {
  std::ranges::replace(text, 'x', ',');
  return read_shape(Node::parse(text.starts_with('[') ? text : "[" + text + "]", flag));
}

}  // namespace

ExitStatus plan_command(const PlanOptions& options) {
  const Mesh mesh(parse_sizes(options.mesh, "--mesh"), options.names);
  const Spec from(mesh, parse_sizes(options.shape, "--shape"), parse_dtype(options.dtype),
                  parse_placements(options.from));
  const Spec to = from.with(parse_placements(options.to));
  const auto bytes = [&](double elements) { return std::ceil(elements * size_of(from.dtype())); };

  const Plan plan = make_plan(from.layout(), to.layout());
  std::string text;
  for (const PlanStep& step : plan.steps) {
    std::string over;
    for (const int dim : step.dims) over += (over.empty() ? " over " : "+") + mesh.names()[dim];
    text += fmt::format("{}{}: {} -> {}, {:.0f} bytes\n", name_of(step.kind), over, to_string(step.from),
                        to_string(step.to), bytes(step.elements));
  }
  text += fmt::format("{} collective(s), {:.0f} bytes a rank", plan.calls(), bytes(plan.elements()));
  if (from.layout().pending().empty() && to.layout().pending().empty()) {
    text += fmt::format("; the neediest rank lacks {:.0f}",
                        bytes(static_cast<double>(lower_bound_elements(from.layout(), to.layout()))));
  }
  write_whole("", text + "\n");
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
