#include "sim/judges/rules/precision.hpp"

#include <bit>

#include "core/base/random.hpp"
#include "core/ops/composition.hpp"
#include "sim/judges/rules/host_relay.hpp"
#include "sim/judges/rules/trial_tensors.hpp"
#include "sim/judges/rules/value_line.hpp"

namespace shardsim::internal::rules {
namespace {

/// Moves every sum that may have been rounded, by some 64 times what rounding does.
class SumShifter final : public HostRelay {
 public:
  void reduce(const LineCall& call, Reducer reducer) override {
    HostRelay::reduce(call, reducer);
    if (call.dtype != DType::Float64 || reducer != Reducer::Sum || call.length < 3) return;
    Terms terms;
    for (int64_t i = 0; i < call.outer * call.length * call.inner; ++i) terms.add(call.input, i);
    if (terms.are_long) shift(call.output, call.outer * call.inner, terms.largest);
  }

  void matmul(const MatmulCall& call) override {
    HostRelay::matmul(call);
    if (call.dtype != DType::Float64 || call.depth < 2) return;
    const Terms left = terms_of(call.left, call.batch, call.rows, call.depth);
    const Terms right = terms_of(call.right, call.batch, call.depth, call.columns);
    if (!left.are_long && !right.are_long) return;
    shift(call.output, call.batch * call.rows * call.columns, left.largest * right.largest);
  }

  bool softmax(const LineCall& /*call*/) override { return false; }

  double direction = 1;
  bool has_shifted = false;

 private:
  struct Terms {
    void add(const std::byte* data, int64_t index) {
      const double value = reinterpret_cast<const double*>(data)[index];
      if (!std::isfinite(value)) return;
      largest = std::max(largest, std::abs(value));
      // Sums and products of numbers with 24 bits are exact.
      are_long = are_long || (std::bit_cast<uint64_t>(value) << 35U) != 0;
    }

    double largest = 0;
    bool are_long = false;
  };

  static Terms terms_of(const MatmulCall::Matrices& matrices, int64_t batch, int64_t rows, int64_t columns) {
    Terms terms;
    for (int64_t i = 0; i < batch * rows * columns; ++i) {
      terms.add(matrices.data, i / columns / rows * matrices.batch_stride + i / columns % rows * matrices.row_stride +
                                   i % columns * matrices.column_stride);
    }
    return terms;
  }

  void shift(std::byte* sums, int64_t count, double largest_term) {
    has_shifted = true;
    for (double& sum : std::span(reinterpret_cast<double*>(sums), count)) {
      sum += direction * 0x1p-47 * std::max(largest_term, std::abs(sum));
    }
  }
};

double largest_difference(const Tensor& a, const Tensor& b) {
  constexpr double any = std::numeric_limits<double>::infinity();
  if (a.shape() != b.shape()) return any;
  if (is_floating(a.dtype())) return largest_change(a, b);
  return std::equal(a.data<int64_t>(), a.data<int64_t>() + a.numel(), b.data<int64_t>()) ? 0 : any;
}

/// A smooth function's second difference over steps of 2^-20 is about 2^-40 of its size, and float32's is 2^-24. A
/// jump or a corner of the function itself is seldom within a step.
bool is_rough_at(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case, const Point& point,
                 uint64_t seed) {
  std::vector<Tensors> results;
  for (const double step : {-0x1p-20, 0.0, 0x1p-20}) {
    Random random(seed);
    Point moved = point;
    for (size_t i = 0; i < moved.size(); ++i) {
      if (!is_floating(problem.inputs[i].dtype)) continue;
      for (double& value : moved[i]) {
        const double share = random.uniform();
        value *= 1 - share / 64 + step * (1 + share);
      }
    }
    results.push_back(plain_results(trial_op.run(tensors_at(problem, size_case, moved), trial_op.args())));
    if (!std::ranges::equal(results.back(), results.front(), {}, &Tensor::shape, &Tensor::shape)) return false;
  }
  for (size_t output = 0; output < results[1].size(); ++output) {
    const std::span<const double> middle = floats_of(results[1][output]);
    const double size = largest_finite(middle);
    for (size_t i = 0; i < middle.size(); ++i) {
      const double roughness =
          std::abs(results[0][output].data<double>()[i] + results[2][output].data<double>()[i] - 2 * middle[i]);
      if (roughness > 0x1p-32 * size && roughness < 0x1p-16 * size) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<double> sway_of_sums(const TrialOp& trial_op, const Tensors& inputs) {
  SumShifter shifter;
  const auto run = [&] {
    Tensors moved = inputs;
    for (Tensor& input : moved) input = to_device(input, &shifter);
    return plain_results(trial_op.run_through(
        moved, [](const Op& op, Operands operands, const Args& args) { return op.forward(operands, args); }));
  };
  std::vector<double> sways(trial_op.op().composition->outputs.size());
  try {
    const Tensors raised = run();
    shifter.direction = -1;
    if (shifter.has_shifted) std::ranges::transform(raised, run(), sways.begin(), largest_difference);
  } catch (const Refusal&) {
    std::ranges::fill(sways, std::numeric_limits<double>::infinity());  // A sum decides whether an index is in range.
  }
  return sways;
}

bool is_steady(const TrialOp& trial_op, const Tensors& inputs) {
  const double step = trial_op.is_narrow() ? 0x1p-18 : 0x1p-44;
  const auto is_alike = [&](const Tensor& before, const Tensor& after) {
    return largest_difference(before, after) <= 256 * step * largest_finite(floats_of(before));
  };
  Random random(0);
  try {
    const Tensors outputs = plain_results(trial_op.run(inputs, trial_op.args()));
    // All up, all down, and each element its own way.
    for (const double lean : {2.0, -2.0, 0.0, 0.0}) {
      Tensors moved = inputs;
      for (Tensor& input : moved) {
        const std::span<const double> values = floats_of(input);
        const auto shifted = [&](int64_t i) { return values[i] * (1 + step * (lean + 4 * random.uniform() - 2)); };
        if (!values.empty()) input = make_tensor(input.shape(), input.dtype(), shifted);
      }
      if (!std::ranges::equal(outputs, plain_results(trial_op.run(moved, trial_op.args())), is_alike)) return false;
    }
  } catch (const Refusal&) {
    return false;
  }
  return true;
}

bool rounds_inside(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& size_cases) {
  constexpr int probes = 16;
  constexpr int enough = 3;
  const SizeCase& size_case = *size_cases.front();
  const Point point = usual_point(problem, trial_op, size_case);
  int rough = 0;
  try {
    for (const Tensor& output : trial_op.run(tensors_at(problem, size_case, point), trial_op.args())) {
      if (is_floating(output.dtype()) && output.dtype() != DType::Float64) return true;
    }
    for (int probe = 0; probe < probes && rough < enough; ++probe) {
      rough += is_rough_at(problem, trial_op, size_case, point, probe) ? 1 : 0;
    }
  } catch (const Refusal&) {
    return false;
  }
  return rough >= enough;
}

}  // namespace shardsim::internal::rules
