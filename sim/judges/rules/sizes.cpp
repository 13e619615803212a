#include "sim/judges/rules/sizes.hpp"

#include <algorithm>
#include <set>

#include "core/base/random.hpp"
#include "core/base/text.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "core/tensor/scratch_meter.hpp"

namespace shardsim::internal::rules {
namespace {

using Sizes = std::vector<int64_t>;

// Past these, a size is tried only if the search for edges finds that it matters.
constexpr double longest_count = 4096;
constexpr double most_needed_elements = 1 << 15;

void check_elements(const Dims& shape, int64_t ranks) {
  check_shape(shape);
  const int64_t most = std::min(limits::rule_elements, limits::rule_piece_elements / ranks);
  if (product(shape) <= most) return;
  refuse("shape {} is past the limit of {} elements for a trial on {} ranks; use smaller or named sizes",
         to_string(shape), most, ranks);
}

void check_scratch(double bytes) {
  constexpr double most_bytes = 1 << 28;
  if (bytes <= most_bytes) return;
  refuse("it makes a tensor of {} inside itself, past the limit of {} for a trial; use smaller or named sizes",
         describe_bytes(bytes), describe_bytes(most_bytes));
}

void sort_once(Sizes& sizes) {
  std::erase_if(sizes, [](int64_t size) { return size < 1; });
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
}

class SizePlanner {
 public:
  SizePlanner(const RuleProblem& problem, const TrialOp& trial_op, const Dims& mesh, int64_t split_factor)
      : problem_(problem), mesh_(mesh), unit_(product(mesh) * split_factor), random_(unit_) {
    Sizes counts(mesh.begin(), mesh.end());
    counts.insert(counts.end(), {product(mesh), unit_});
    for (const int64_t n : counts) {
      near_ranks_.insert(near_ranks_.end(), {1, n - 1, n, n + 1, 2 * n - 1, 2 * n, 2 * n + 1, 3 * n});
    }
    sort_once(near_ranks_);

    Sizes lengths = trial_op.lengths();
    for (const RuleInput& input : problem.inputs) {
      for (const Size& size : input.shape) {
        if (!size.is_named()) lengths.push_back(size.number);
      }
      if (input.range && input.range->low.number > 0) lengths.push_back(input.range->low.number);
      if (input.range && input.range->high.number <= 64) lengths.push_back(input.range->high.number);
    }
    sort_once(lengths);
    telling_ = near_ranks_;
    for (const int64_t length : lengths) add_sizes_around(length);
    for (const int64_t length : trial_op.lengths()) add_size_past(length);
    // A count, or a number of degrees of freedom, may be compared with any number.
    for (const double number : trial_op.scalars()) {
      if (number >= 2 && number <= longest_count) add_size_past(static_cast<int64_t>(number));
    }
    sort_once(telling_);
    any_ = telling_;
    add_factors_of(lengths);
  }

  SizePlan plan() {
    const size_t names = problem_.size_names.size();
    attempt(Sizes(names, unit_));
    if (names > 0) {
      add_even_cases();
      for (const int64_t size : telling_) attempt_if_small(Sizes(names, size), size);
      for (size_t name = 0; name < names; ++name) add_cases_for(name);
      search();
    }
    return {std::move(cases_), std::move(refusal_)};
  }

 private:
  void add_sizes_around(int64_t length) {
    if (length > limits::rule_elements) return;
    const int64_t next_even = (length / unit_ + 1) * unit_;
    telling_.insert(telling_.end(), {length + 1, next_even});
    if (length <= 4096) telling_.insert(telling_.end(), {length - 1, length, 2 * length, length * unit_});
    if (length <= 8) telling_.push_back((length + 1) * unit_);
  }

  void add_size_past(int64_t length) {
    const int64_t next_even = (length / unit_ + 1) * unit_;
    if (next_even <= near_ranks_.back()) return;
    telling_.push_back(next_even);
    needed_.insert(next_even);
  }

  /// What a reshape to fixed sizes needs.
  void add_factors_of(const Sizes& lengths) {
    int64_t total = 1;
    for (const int64_t length : lengths) {
      if (length <= limits::rule_elements / total) total *= length;
    }
    if (const std::string& shape = problem_.op->local_shape_param; !shape.empty()) {
      total = 1;
      for (const int64_t size : problem_.args.integers(shape)) {
        if (size > 0 && size <= limits::rule_elements / total) total *= size;
      }
    }
    for (int64_t factor = 1; factor * factor <= total; ++factor) {
      if (total % factor == 0) any_.insert(any_.end(), {factor, total / factor});
    }
    any_.push_back(total * unit_);
    sort_once(any_);
  }

  void add_even_cases() {
    Sizes sizes(problem_.size_names.size());
    for (size_t shift = 0; shift < 3; ++shift) {
      for (size_t name = 0; name < sizes.size(); ++name)
        sizes[name] = unit_ * static_cast<int64_t>(1 + (name + shift) % 3);
      attempt_if_small(sizes, 1);
    }
  }

  void add_cases_for(size_t name) {
    const auto with_others = [&](int64_t size, auto other) {
      Sizes sizes(problem_.size_names.size());
      std::ranges::generate(sizes, other);
      sizes[name] = size;
      return sizes;
    };
    attempt(with_others(unit_, [] { return 1; }));
    for (const int64_t size : {int64_t{1}, 2 * unit_ - 1}) attempt(with_others(size, [&] { return unit_; }));
    const Sizes small{1, 2, 2, 3, unit_, unit_ + 1};
    constexpr int tries = 8;
    for (const int64_t size : telling_) {
      bool found = false;
      for (int i = 0; i < tries && !found; ++i) {
        const Sizes sizes = with_others(size, [&] { return random_.pick(i < 2 ? small : any_); });
        found = attempt_if_small(sizes, *std::ranges::max_element(sizes));
      }
      if (found || !needed_.contains(size)) continue;
      // A name that a shape repeats makes every case with a long size large.
      for (const int64_t other : {unit_, int64_t{1}}) {
        found = found || attempt_within(with_others(size, [&] { return other; }), most_needed_elements);
      }
    }
  }

  /// For an op that runs at few sizes.
  void search() {
    constexpr size_t enough = 8;
    constexpr int tries = 2000;
    Sizes sizes(problem_.size_names.size());
    for (int i = 0; i < tries && cases_.size() < enough && sizes.size() > 1; ++i) {
      std::ranges::generate(sizes, [&] { return random_.pick(any_); });
      attempt(sizes);
    }
    if (sizes.size() > 1 || cases_.size() >= enough) return;
    for (const int64_t size : any_) attempt({size});
  }

  /// Many long dimensions at once cost much, and show nothing that one or two do not.
  bool attempt_if_small(const Sizes& sizes, int64_t longest) {
    return attempt_within(sizes, static_cast<double>(std::max({int64_t{256}, 9 * unit_ * unit_, 8 * longest})));
  }

  bool attempt_within(const Sizes& sizes, double most) {
    for (const RuleInput& input : problem_.inputs) {
      double volume = 1;
      for (const Size& size : input.shape) volume *= size.is_named() ? static_cast<double>(size.at(sizes)) : 1;
      if (volume > most) return false;
    }
    return attempt(sizes);
  }

  /// Whether this adds a case.
  bool attempt(const Sizes& sizes) {
    if (!tried_.insert(sizes).second) return false;
    try {
      cases_.push_back(make_size_case(problem_, mesh_, sizes));
      return true;
    } catch (const Refusal& refusal) {
      if (refusal_.empty()) refusal_ = refusal.what();
      return false;
    }
  }

  const RuleProblem& problem_;
  Dims mesh_;
  /// The smallest size that every placement divides evenly.
  int64_t unit_;
  Random random_;
  Sizes near_ranks_;
  /// Those, and the sizes around the op's own numbers. Each name takes each of them.
  Sizes telling_;
  /// Those, and more to fall back on.
  Sizes any_;
  /// Those just past an argument, which are tried even if that is costly.
  std::set<int64_t> needed_;
  std::set<Sizes> tried_;
  SizeCases cases_;
  std::string refusal_;
};

}  // namespace

std::shared_ptr<const SizeCase> make_size_case(const RuleProblem& problem, const Dims& mesh, const Sizes& sizes) {
  auto result = std::make_shared<SizeCase>(SizeCase{mesh, sizes, {}, {}});
  result->inputs.reserve(problem.inputs.size());
  Tensors operands;
  operands.reserve(problem.inputs.size());
  for (const RuleInput& input : problem.inputs) {
    Dims& shape = result->inputs.emplace_back();
    for (const Size& size : input.shape) shape.push_back(size.at(sizes));
    check_elements(shape, result->ranks());
    const int64_t low = input.range ? input.range->low.at(sizes) : 1;
    if (input.range && low >= input.range->high.at(sizes)) refuse("the range of an input is empty");
    operands.push_back(problem.accepts_abstract ? Tensor::abstract(shape, input.dtype)
                                                : contiguous(full(shape, low, input.dtype, serial_host())));
  }
  const auto check_result = [&](const Tensor& tensor) {
    check_elements(tensor.shape(), result->ranks());
    return tensor;
  };
  const ScratchMeter meter;
  for (const Tensor& output : problem.op->forward(operands, problem.args)) {
    result->outputs.push_back({check_result(output).shape(), output.dtype()});
  }
  check_scratch(meter.largest_bytes());
  if (problem.op->composition && problem.accepts_abstract) {
    for (Tensor& operand : operands) {
      if (is_floating(operand.dtype())) operand = cast(operand, DType::Float64);
    }
    TrialOp(problem).run(operands, problem.args, check_result);
  }
  return result;
}

int64_t SizeCase::elements() const {
  int64_t count = 0;
  for (const Dims& shape : inputs) count += product(shape);
  return count;
}

std::shared_ptr<const SizeCase> with_leads(SizeCase size_case, std::shared_ptr<const Leads> leads) {
  size_case.leads = std::move(leads);
  return std::make_shared<const SizeCase>(std::move(size_case));
}

SizePlan plan_sizes(const RuleProblem& problem, const TrialOp& trial_op, const Dims& mesh, int64_t split_factor) {
  return SizePlanner(problem, trial_op, mesh, split_factor).plan();
}

}  // namespace shardsim::internal::rules
