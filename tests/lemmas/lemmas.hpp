#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <vector>

#include "core/tensor/pointwise.hpp"

// A functor's traits as statements, which are written once for Z3's terms and for numbers.
namespace shardsim::internal {

struct Lemma {
  enum class Kind : uint8_t {
    Linear,
    Slope,
    KeepsMax,
    KeepsMin,
    KeepsProduct,
    Selects,
    Degree,
    Power,
    Nonnegative,
    Total
  };

  friend bool operator==(const Lemma&, const Lemma&) = default;
  std::string name() const {
    constexpr std::array names{"linear",  "slope",  "keeps_max", "keeps_min",      "keeps_product",
                               "selects", "degree", "power",     "is_nonnegative", "has no gaps"};
    return fmt::format("{} {:#b} {}", names[static_cast<size_t>(kind)], set, value);
  }

  Kind kind;
  functors::OperandSet set = 0;
  double value = 0;
};

inline std::vector<Lemma> lemmas_of(const functors::Traits& traits) {
  using enum Lemma::Kind;
  std::vector<Lemma> all;
  const auto add_if = [&](bool is_claimed, Lemma lemma) {
    if (is_claimed) all.push_back(lemma);
  };
  for (const functors::OperandSet set : traits.linear) add_if(set != 0, {Linear, set});
  for (unsigned i = 0; i < functors::most_operands; ++i) {
    add_if(traits.slopes[i] != 0, {Slope, 1U << i, static_cast<double>(traits.slopes[i])});
    add_if(traits.degrees[i] != 0, {Degree, 1U << i, static_cast<double>(traits.degrees[i])});
  }
  add_if(traits.keeps_max != 0, {KeepsMax, traits.keeps_max});
  add_if(traits.keeps_min != 0, {KeepsMin, traits.keeps_min});
  add_if(traits.keeps_product != 0, {KeepsProduct, traits.keeps_product});
  add_if(traits.selects != 0, {Selects, traits.selects});
  add_if(traits.power > 0, {Power, functors::first, traits.power});
  add_if(traits.is_nonnegative, {Nonnegative});
  add_if(!traits.has_gaps, {Total});
  return all;
}

/// Whether `lemma` holds of `f` at the operands `x` and `y`, and the factor `c`. Outside the lemma's set, `y` is not
/// read. `Logic` has the comparisons: `same` and `at_most` are true where their first argument is not finite, as a
/// proof says nothing there.
template <class Logic, class T>
auto holds(const Lemma& lemma, const std::function<T(const std::vector<T>&)>& f, const std::vector<T>& x,
           const std::vector<T>& y, const T& c) {
  const auto with = [&](const auto& combine) {
    std::vector<T> operands = x;
    for (size_t i = 0; i < x.size(); ++i) {
      if ((lemma.set >> i & 1U) != 0) operands[i] = combine(x[i], y[i]);
    }
    return f(operands);
  };
  const T of_x = f(x);
  const T of_y = with([](const T& /*a*/, const T& b) { return b; });
  const T of_max = with(Logic::max);
  const T of_min = with(Logic::min);
  switch (lemma.kind) {
    case Lemma::Kind::Linear:
      return Logic::same(with([&](const T& a, const T& b) { return a + c * b; }), of_x + c * of_y);
    case Lemma::Kind::Slope:
      return lemma.value > 0 ? Logic::at_most(of_min, of_max) && Logic::at_most(-of_max, -of_min)
                             : Logic::at_most(of_max, of_min) && Logic::at_most(-of_min, -of_max);
    case Lemma::Kind::KeepsMax:
      return Logic::same(of_max, Logic::max(of_x, of_y));
    case Lemma::Kind::KeepsMin:
      return Logic::same(of_min, Logic::min(of_x, of_y));
    case Lemma::Kind::KeepsProduct:
      return Logic::same(with([](const T& a, const T& b) { return a * b; }), of_x * of_y);
    case Lemma::Kind::Selects: {
      auto is_one = Logic::never(c);
      for (size_t i = 0; i < x.size(); ++i) {
        if ((lemma.set >> i & 1U) != 0) is_one = is_one || (of_x == x[i] && of_y == y[i]);
      }
      return is_one;
    }
    case Lemma::Kind::Degree: {
      const T scaled = with([&](const T& a, const T& /*b*/) { return c * a; });
      return c <= 0 || (lemma.value > 0 ? Logic::same(of_x * c, scaled) : Logic::same(of_x, scaled * c));
    }
    case Lemma::Kind::Power:
      return x[0] < 0 || Logic::same(Logic::power(x[0], lemma.value), of_x);
    case Lemma::Kind::Nonnegative:
      return !(of_x < 0);
    case Lemma::Kind::Total:
      break;
  }
  return Logic::is_finite(of_x);
}

}  // namespace shardsim::internal
