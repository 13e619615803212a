#include "sim/judges/rules/trial.hpp"

#include <limits>

#include "sim/judges/rules/infinities.hpp"
#include "sim/judges/rules/leads.hpp"
#include "sim/judges/rules/precision.hpp"
#include "sim/judges/rules/trial_tensors.hpp"

namespace shardsim::internal::rules {
namespace {

struct Precision {
  /// An error above this share of the largest number on the way is never rounding.
  double gross_error;
  /// How hard values are shaken, to see what the op makes of their rounding.
  double jitter;
};
/// Their jitter is 4,096 times float64's rounding, and 128 times float32's.
constexpr Precision wide_precision{0x1p-30, 0x1p-40};
constexpr Precision narrow_precision{0x1p-12, 0x1p-16};

const Precision& precision_of(const TrialOp& trial_op) {
  return trial_op.is_narrow() ? narrow_precision : wide_precision;
}

}  // namespace

std::optional<Trial> Trial::draw(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                                 Draw draw, Special special) {
  constexpr int attempts = 6;
  const uint64_t seed = draw.seed;
  Random random(seed);
  if (size_case.leads) {
    auto trial = of(problem, trial_op, size_case, draw_near_lead(problem, size_case, draw.turn, random), seed);
    if (trial && problem.kernel_sums && !is_steady(trial_op, trial->inputs())) trial.reset();
    return trial;
  }
  for (int attempt = 0; attempt < attempts; ++attempt) {
    auto values = draw_inputs(problem, trial_op, size_case, special, attempt, random);
    if (auto trial = of(problem, trial_op, size_case, std::move(values), seed, special)) return trial;
  }
  return std::nullopt;
}

std::optional<Trial> Trial::of(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                               std::vector<DrawnInput> values, uint64_t seed, Special special) {
  Trial trial(trial_op, size_case, std::move(values), seed);
  trial.inputs_.reserve(problem.inputs.size());
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const Numbers& whole = trial.values_[i].values;
    trial.inputs_.push_back(
        make_tensor(size_case.inputs[i], problem.inputs[i].dtype, [&](int64_t index) { return whole[index]; }));
  }
  try {
    trial.outputs_ = trial_op.run(trial.inputs_, trial_op.args());
  } catch (const Refusal&) {
    return std::nullopt;
  }
  if (!std::ranges::equal(trial.outputs_, size_case.outputs, {}, &Tensor::shape, &SizeCase::Output::shape)) {
    return std::nullopt;
  }
  for (Tensor& output : trial.outputs_) {
    trial.output_dtypes_.push_back(output.dtype());
    make_plain(output);
  }
  if (special == Special::None && !can_be_compared(problem, trial_op, trial.inputs_, trial.outputs_)) {
    return std::nullopt;
  }
  return trial;
}

double Trial::sway(int output) const {
  if (!trial_op_->op().composition) return 0;
  if (sways_.empty()) sways_ = sway_of_sums(*trial_op_, inputs_);
  return sways_[output];
}

int64_t Trial::terms() const {
  const Op& op = trial_op_->op();
  if (!op.reduction_length) return 1;
  Tensors outlines = inputs_;
  for (Tensor& input : outlines) input = to_device(input, nullptr);
  try {
    return op.reduction_length({outlines, outputs_, trial_op_->args()});
  } catch (const Refusal&) {
    return 1;  // A composition may take its floats only in their declared dtypes.
  }
}

Pieces Trial::split(int input, const Placements& placements) const {
  uint64_t seed = mix(seed_, input);
  for (const Placement& placement : placements) {
    seed = mix(mix(seed, static_cast<uint64_t>(placement.kind)), static_cast<uint64_t>(placement.reduction));
  }
  Random random(seed);
  return split_input(values_[input], inputs_[input].dtype(), size_case_->mesh, placements, random);
}

Placed Trial::place(int input, const ElementLayout& layout, const Pieces& pieces) const {
  if (!layout.is_sharded() && !layout.is_partial()) return {inputs_[input]};
  const std::vector<ElementLayout::Part>& parts = layout.parts();
  const bool is_batch = (layout.meets() & only(Condition::Even)) != 0;
  Tensors placed;
  placed.reserve(is_batch ? 1 : parts.size());
  for (int64_t rank = 0; rank < std::ssize(parts); ++rank) {
    const ElementLayout::Part& part = parts[rank];
    const Numbers& source = layout.is_partial() ? pieces[part.piece] : values_[input].values;
    if (!is_batch || rank == 0)
      placed.push_back(
          Tensor::empty(part.shape, inputs_[input].dtype(), serial_host(), is_batch ? std::ssize(parts) : 1));
    fill_row(placed.back(), is_batch ? rank : 0, [&](int64_t index) { return source[layout.position(part, index)]; });
  }
  return placed;
}

LocalRun::LocalRun(const Trial& trial, std::span<const Placed* const> inputs, const ElementLayout& first_output)
    : trial_(trial), inputs_(inputs) {
  const int ranks = trial.size_case().ranks();
  if (!trial.trial_op().op().local_shape_param.empty() && first_output.is_sharded() && first_output.fits()) {
    local_shapes_ = &first_output;
  }
  const auto is_whole = [](const Placed* input) { return input->size() == 1 && input->front().batch() == 1; };
  if (local_shapes_ == nullptr && ranks > 1 && std::ranges::all_of(inputs, is_whole)) {
    by_rank_ = {{&trial.outputs(), 1}, ranks};
  } else if (run_together()) {
    by_rank_ = {results_, ranks};
  } else {
    run_one_by_one();
    by_rank_ = {results_, static_cast<int>(results_.size())};
  }
}

bool LocalRun::run_together() {
  const TrialOp& trial_op = trial_.trial_op();
  const auto is_batch = [](const Placed* input) { return input->size() == 1; };
  if (!trial_op.takes_batches() || !std::ranges::all_of(inputs_, is_batch)) return false;
  Operands operands = *inputs_.front();
  Tensors gathered;
  if (inputs_.size() > 1) {
    gathered.reserve(inputs_.size());
    for (const Placed* input : inputs_) gathered.push_back(input->front());
    operands = gathered;
  }
  try {
    Tensors results = trial_op.run(operands, trial_op.args());
    if (results.size() != trial_.outputs().size()) return false;
    results_.push_back(plain_results(std::move(results)));
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

void LocalRun::run_one_by_one() {
  const int ranks = trial_.size_case().ranks();
  results_.reserve(ranks);
  for (int rank = 0; rank < ranks && !failed_call_; ++rank) {
    try {
      if (results_.emplace_back(plain_results(run_rank(rank))).size() != trial_.outputs().size())
        failed_call_ = Discrepancy{Discrepancy::Kind::OutputCount, rank};
    } catch (const Refusal& refusal) {
      failed_call_ = Discrepancy{Discrepancy::Kind::Refused, rank};
      refusal_ = refusal.what();
    }
  }
}

Tensors LocalRun::run_rank(int rank, const TrialOp::Tap& tap) const {
  const TrialOp& trial_op = trial_.trial_op();
  Tensors operands;
  operands.reserve(inputs_.size());
  for (const Placed* input : inputs_) operands.push_back(held_by(*input, rank));
  if (trial_op.op().local_shape_param.empty()) return trial_op.run(operands, trial_op.args(), tap);
  Args args = trial_op.args();
  const Dims& shape = local_shapes_ != nullptr ? local_shapes_->parts()[rank].shape : trial_.outputs()[0].shape();
  args.set(trial_op.op().local_shape_param, Integers(shape.begin(), shape.end()));
  return trial_op.run(operands, args, tap);
}

std::optional<Discrepancy> LocalRun::judge(int output, const ElementLayout& layout) {
  if (!layout.fits()) return Discrepancy{Discrepancy::Kind::NoDimension};
  if (failed_call_) return failed_call_;
  std::optional<Discrepancy> discrepancy = judge_but_for_rounding(output, layout);
  if (!discrepancy || discrepancy->kind == Discrepancy::Kind::Shape) return discrepancy;
  if (layout.partial().is_linear_partial() && has_overflowed(output, *discrepancy)) return std::nullopt;
  const double sway = trial_.sway(output);
  if (std::isinf(sway)) return std::nullopt;
  if (!(std::abs(discrepancy->got.real() - discrepancy->wanted.real()) <= sway)) return discrepancy;
  return compare(layout, trial_.outputs()[output], trial_.output_dtype(output), by_rank_, output, sway);
}

/// A piece is larger than the whole, so it overflows first when a number on the way is at an end of float64's range.
bool LocalRun::has_overflowed(int output, const Discrepancy& discrepancy) {
  const auto holds_infinity = [&](const Results& results) {
    return std::ranges::any_of(floats_of(results[output]), [](double value) { return std::isinf(value); });
  };
  return !std::isfinite(discrepancy.got.real()) && std::isfinite(discrepancy.wanted.real()) &&
         std::ranges::any_of(results_, holds_infinity) && magnitudes().is_at_end_of_range;
}

std::optional<Discrepancy> LocalRun::judge_but_for_rounding(int output, const ElementLayout& layout) {
  const auto fault_beyond = [&](double slack) {
    return compare(layout, trial_.outputs()[output], trial_.output_dtype(output), by_rank_, output, slack);
  };
  const auto error_of = [](const Discrepancy& discrepancy) {
    const bool may_be_rounding = discrepancy.got.dtype() == DType::Float64;
    return may_be_rounding ? std::abs(discrepancy.got.real() - discrepancy.wanted.real())
                           : std::numeric_limits<double>::infinity();
  };
  std::optional<Discrepancy> discrepancy = fault_beyond(0);
  if (!discrepancy || !std::isfinite(error_of(*discrepancy))) return discrepancy;

  const double largest = magnitudes().largest;
  const double coarse_error = magnitudes().coarse_error;
  const double gross_error = precision_of(trial_.trial_op()).gross_error;
  if (coarse_error > 0) discrepancy = fault_beyond(coarse_error);
  if (!discrepancy || !(error_of(*discrepancy) <= gross_error * largest + coarse_error)) return discrepancy;
  // Cancellation inside the op can make rounding large beside its result. It then magnifies jitter as much.
  const double shaken = sensitivity(output) / 8;
  // The roundings of a long sum of like terms all go one way, which jitter does not.
  const double summed = static_cast<double>(trial_.terms()) * 0x1p-53 * std::abs(discrepancy->wanted.real());
  return fault_beyond(coarse_error + std::min(gross_error * largest, std::max(shaken, summed)));
}

const LocalRun::Magnitudes& LocalRun::magnitudes() {
  if (magnitudes_) return *magnitudes_;
  Magnitudes& found = magnitudes_.emplace(Magnitudes{});
  const TrialOp::Tap measure = [&](const Tensor& tensor) {
    if (!is_floating(tensor.dtype())) return tensor;
    Tensor plain = tensor;
    make_plain(plain);
    const double largest = largest_finite(floats_of(plain));
    found.largest = std::max(found.largest, largest);
    const auto is_tiny = [](double value) { return value != 0 && std::abs(value) < 0x1p-960; };
    if (largest > 0x1p960 || std::ranges::any_of(floats_of(plain), is_tiny)) found.is_at_end_of_range = true;
    if (tensor.dtype() != DType::Float64) {
      found.coarse_error += 2 * epsilon(tensor.dtype()) * std::max(largest, smallest_normal(tensor.dtype()));
    }
    return tensor;
  };
  trial_.trial_op().run(trial_.inputs(), trial_.trial_op().args(), measure);
  for (int rank = 0; rank < ranks_run(); ++rank) run_rank(rank, measure);
  return found;
}

/// How far `output` moves, on one device or any rank, when every float on the way to it is shaken a little.
double LocalRun::sensitivity(int output) const {
  Random random(0);
  const double jitter = precision_of(trial_.trial_op()).jitter;
  const TrialOp::Tap shake = [&](const Tensor& tensor) {
    if (tensor.dtype() != DType::Float64) return tensor;
    const Tensor plain = contiguous(tensor);
    return make_tensor(plain.shape(), plain.dtype(),
                       [&](int64_t i) { return plain.data<double>()[i] * (1 + jitter * (2 * random.uniform() - 1)); });
  };
  double largest = 0;
  const auto compare_with = [&](const Results& before, Tensors after) {
    if (after.size() != before.size()) return;
    largest = std::max(largest, largest_change(before[output], plain_results(std::move(after))[output]));
  };
  try {
    for (int repeat = 0; repeat < 3; ++repeat) {
      compare_with(trial_.outputs(), trial_.trial_op().run(trial_.inputs(), trial_.trial_op().args(), shake));
      for (int rank = 0; rank < ranks_run(); ++rank) compare_with(by_rank_.on(rank), run_rank(rank, shake));
    }
  } catch (const Refusal&) {
    return std::numeric_limits<double>::infinity();  // The values sit on the very edge of the op's domain.
  }
  return largest;
}

}  // namespace shardsim::internal::rules
