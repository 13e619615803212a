#include "sim/judges/rules/leads.hpp"

#include "sim/judges/rules/trial_tensors.hpp"

namespace shardsim::internal::rules {
namespace {

/// A rule breaks where ranks, or a piece and the whole, fall on different sides of an edge. Those that go far from
/// the edge come first, as their counterexamples are the plainest.
enum class Variation : uint8_t {
  /// The whole is further along the line, and a Partial has a piece at the lead.
  FarAbove,
  FarBelow,
  /// Some elements are the lead's, and the others usual.
  Mixed,
  OneDiffers,
  Exact,
  // The rest are only for small sizes.
  /// Each element has a distance of its own.
  Spread,
  /// Each input takes its elements from several leads.
  Crossed,
  Beside,
};

class LeadVarier {
 public:
  LeadVarier(const RuleProblem& problem, const SizeCase& size_case, const Lead& lead, Random& random)
      : problem_(problem), size_case_(size_case), lead_(lead), random_(random) {}

  std::vector<DrawnInput> vary(Variation variation) {
    const Lead moved = variation == Variation::Beside     ? beside(any_sign(), std::array{0x1p-6, 0x1p-12, 0x1p-24})
                       : variation == Variation::FarAbove ? beside(1, far)
                                                          : beside(-1, far);
    std::vector<DrawnInput> inputs(problem_.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      Numbers& values = inputs[i].values = values_at(lead_, i);
      if (values.empty()) continue;
      switch (variation) {
        case Variation::FarAbove:
        case Variation::FarBelow:
        case Variation::Beside:
          if (!lead_.line->direction[i].empty()) inputs[i].landmarks = std::exchange(values, values_at(moved, i));
          break;
        case Variation::Spread:
          for (const int64_t rarity : {1, 2, 3}) take_some(values, values_at(beside(any_sign(), any), i), rarity);
          break;
        case Variation::Crossed:
          for (const int64_t rarity : {1, 2}) take_some(values, values_at(lead_that_moves(i), i), rarity);
          break;
        case Variation::Mixed:
          take_some(values, usual(i), 2);
          break;
        case Variation::OneDiffers:
          let_one_differ(values, usual(i));
          break;
        case Variation::Exact:
          break;
      }
      inputs[i].scale = scale_of(problem_.inputs[i], values);
    }
    return inputs;
  }

 private:
  static constexpr std::array far{0.25, 1.0, 4.0};
  static constexpr std::array any{0x1p-20, 0x1p-10, 0x1p-3, 1.0, 4.0};

  double any_sign() { return random_.one_in(2) ? 1 : -1; }
  Numbers values_at(const Lead& lead, size_t input) const { return values_on(lead, problem_, size_case_, input); }

  template <size_t count>
  Lead beside(double sign, const std::array<double, count>& shares) {
    const double distance = (lead_.t == 0 ? 1 : std::abs(lead_.t)) * random_.pick(shares) * (1 - random_.uniform() / 2);
    return {lead_.line, lead_.t + sign * (lead_.line->is_discrete ? std::ceil(distance) : distance)};
  }

  Lead lead_that_moves(size_t input) {
    constexpr int tries = 8;
    for (int i = 0; i < tries; ++i) {
      Lead other = random_.pick(size_case_.leads->points);
      if (!other.line->direction[input].empty()) return other;
    }
    return lead_;
  }

  Numbers usual(size_t input) const {
    const Numbers& known = (*lead_.line->usual)[input];
    Numbers values(product(size_case_.inputs[input]));
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = fitted(problem_.inputs[input], size_case_, known[i % known.size()]);
    return values;
  }

  void take_some(Numbers& values, const Numbers& others, int64_t rarity) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (random_.one_in(rarity)) values[i] = others[i];
    }
  }

  void let_one_differ(Numbers& values, Numbers others) {
    if (!random_.one_in(3)) std::swap(values, others);
    const int64_t element = random_.below(std::ssize(values));
    values[element] = others[element];
  }

  static double scale_of(const RuleInput& input, const Numbers& values) {
    const double scale = power_near(largest_finite(values));
    return is_floating(input.dtype) ? scale : std::min(scale, tame_integer(input.dtype) / 16);
  }

  const RuleProblem& problem_;
  const SizeCase& size_case_;
  const Lead& lead_;
  Random& random_;
};

}  // namespace

int turns_at(const SizeCase& size_case) {
  const Variation last = size_case.elements() > most_cheap_elements ? Variation::Exact : Variation::Beside;
  return (static_cast<int>(last) + 1) * static_cast<int>(size_case.leads->points.size());
}

std::vector<DrawnInput> draw_near_lead(const RuleProblem& problem, const SizeCase& size_case, int turn,
                                       Random& random) {
  const std::vector<Lead>& leads = size_case.leads->points;
  return LeadVarier(problem, size_case, leads[turn % leads.size()], random)
      .vary(static_cast<Variation>(turn / leads.size()));
}

}  // namespace shardsim::internal::rules
