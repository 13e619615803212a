#include "sim/judges/rules/value_line.hpp"

#include <numeric>

#include "sim/judges/rules/trial.hpp"
#include "sim/judges/rules/trial_tensors.hpp"

namespace shardsim::internal::rules {

double fitted(const RuleInput& input, const SizeCase& size_case, double value) {
  if (input.dtype == DType::Bool) return value > 0 ? 1 : 0;
  const bool is_whole = !is_floating(input.dtype);
  if (is_whole) value = std::round(value);
  if (input.range) {
    const auto low = static_cast<double>(input.range->low.at(size_case.sizes));
    const auto high = static_cast<double>(input.range->high.at(size_case.sizes));
    return std::clamp(value, low, high - (is_whole ? 1 : std::min(0x1p-20 * std::max(1.0, std::abs(high)), 0.5)));
  }
  // This leaves room for the pieces of a Partial, which doubles must count exactly.
  const double most = std::min(3 * std::floor(static_cast<double>(facts_of(input.dtype).highest) / 4), 0x1p50);
  return is_whole ? std::clamp(value, input.dtype == DType::UInt8 ? 0 : -most, most) : value;
}

Numbers values_on(const Lead& lead, const RuleProblem& problem, const SizeCase& size_case, size_t input) {
  const Numbers& origin = lead.line->origin[input];
  const Numbers& direction = lead.line->direction[input];
  Numbers values(product(size_case.inputs[input]));
  if (problem.inputs[input].dtype == DType::Bool && !direction.empty() && !lead.line->is_lone) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i) < lead.t ? 1 : 0;
    return values;
  }
  for (size_t i = 0, own = 0; i < values.size() && !origin.empty(); ++i, own = own + 1 < origin.size() ? own + 1 : 0) {
    const bool moves = !direction.empty() && (own == i || !lead.line->is_lone);
    values[i] = fitted(problem.inputs[input], size_case, origin[own] + (moves ? lead.t * direction[own] : 0));
  }
  return values;
}

Point point_on(const Lead& lead, const RuleProblem& problem, const SizeCase& size_case) {
  Point point(problem.inputs.size());
  for (size_t input = 0; input < point.size(); ++input) point[input] = values_on(lead, problem, size_case, input);
  return point;
}

Tensors tensors_at(const RuleProblem& problem, const SizeCase& size_case, const Point& point, Device* device) {
  Tensors tensors;
  tensors.reserve(point.size());
  for (size_t i = 0; i < point.size(); ++i) {
    const auto value = [&](int64_t index) { return point[i][index]; };
    tensors.push_back(make_tensor(size_case.inputs[i], problem.inputs[i].dtype, value, device));
  }
  return tensors;
}

Point styled_point(const RuleProblem& problem, const SizeCase& size_case, int style) {
  Random random(style);
  Point point;
  for (const RuleInput& input : problem.inputs) {
    for (double& value : point.emplace_back(product(size_case.inputs[point.size()]))) {
      const double share = static_cast<double>(random.between(1, 255)) / 256;
      const double sign = random.one_in(2) ? 1 : -1;
      if (input.range) {
        const auto low = static_cast<double>(input.range->low.at(size_case.sizes));
        value = low + share * (static_cast<double>(input.range->high.at(size_case.sizes)) - low);
      } else if (input.dtype == DType::Bool) {
        value = std::array{sign, 1.0, 0.0}[style];
      } else if (is_floating(input.dtype)) {
        value = std::array{2 * sign * share, share, 1 + share}[style];
      } else {
        value = std::array{sign * (1 + 3 * share), share, 0.0}[style];
      }
      value = fitted(input, size_case, value);
    }
  }
  return point;
}

Point usual_point(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case) {
  for (int style = 0; style < usual_styles; ++style) {
    Point point = styled_point(problem, size_case, style);
    std::vector<DrawnInput> inputs;
    inputs.reserve(point.size());
    for (const Numbers& values : point) inputs.push_back({values});
    if (Trial::of(problem, trial_op, size_case, std::move(inputs))) return point;
  }
  return styled_point(problem, size_case, 0);
}

void LineMaker::make_level(ValueLine& line, size_t input) const {
  std::ranges::fill(line.origin[input], 0);
  line.direction[input].assign(start_[input].size(), 1);
}

LinePtr LineMaker::finished(ValueLine line) const {
  line.is_discrete = true;
  for (size_t input = 0; input < start_.size(); ++input) {
    if (!line.direction[input].empty() && is_floating(problem_.inputs[input].dtype)) line.is_discrete = false;
  }
  return std::make_shared<const ValueLine>(std::move(line));
}

LinePtr LineMaker::level(size_t input) const {
  ValueLine line = still();
  make_level(line, input);
  return finished(std::move(line));
}

LinePtr LineMaker::all_level() const {
  ValueLine line = still();
  for (size_t input = 0; input < start_.size(); ++input) make_level(line, input);
  return finished(std::move(line));
}

LinePtr LineMaker::scaled() const {
  ValueLine line = still();
  for (size_t input = 0; input < start_.size(); ++input) {
    if (problem_.inputs[input].range || problem_.inputs[input].dtype == DType::Bool) continue;
    line.direction[input] = std::exchange(line.origin[input], Numbers(start_[input].size()));
  }
  return finished(std::move(line));
}

LinePtr LineMaker::ramp() const {
  ValueLine line = still();
  for (size_t input = 0; input < start_.size(); ++input) {
    if (problem_.inputs[input].dtype == DType::Bool) continue;
    make_level(line, input);
    std::iota(line.direction[input].begin(), line.direction[input].end(), 0.0);
  }
  return finished(std::move(line));
}

LinePtr LineMaker::lone(size_t input, size_t element) const {
  ValueLine line = still();
  line.is_lone = true;
  line.direction[input].resize(start_[input].size());
  if (element < start_[input].size()) line.direction[input][element] = 1;
  return finished(std::move(line));
}

}  // namespace shardsim::internal::rules
