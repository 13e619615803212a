#include "sim/judges/rules/precision.hpp"

#include "core/base/random.hpp"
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

bool are_alike(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  if (!is_floating(a.dtype())) return std::equal(a.data<int64_t>(), a.data<int64_t>() + a.numel(), b.data<int64_t>());
  const double allowed = 0x1p-36 * largest_finite(floats_of(a));
  return std::ranges::equal(floats_of(a), floats_of(b),
                            [&](double x, double y) { return x == y || std::abs(x - y) <= allowed; });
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

bool is_steady(const TrialOp& trial_op, const Tensors& inputs) {
  SumShifter shifter;
  const auto run = [&] {
    Tensors moved = inputs;
    for (Tensor& input : moved) input = to_device(input, &shifter);
    return trial_op.run_through(
        moved, [](const Op& op, Operands operands, const Args& args) { return op.forward(operands, args); });
  };
  try {
    const Tensors raised = run();
    shifter.direction = -1;
    return !shifter.has_shifted || std::ranges::equal(plain_results(raised), plain_results(run()), are_alike);
  } catch (const Refusal&) {
    return false;
  }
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
