// The traits of every functor: by Z3 where it is algebraic, and on its kernel at many values.
#include "tests/lemmas/lemmas.hpp"

#include <fmt/ranges.h>

#include "core/base/random.hpp"
#include "tests/lemmas/real_models.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

using functors::Call;
using functors::Traits;
using Numbers = std::vector<double>;

struct Subject {
  std::string name;
  int arity;
  std::function<Traits(const Call&)> traits;
  std::function<double(const Numbers&)> real;
  /// Empty for a functor that takes no integers.
  std::function<int64_t(const std::vector<int64_t>&)> integer;
};

template <class F, class T>
T value_of(const std::vector<T>& x) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return F::value(x[I]...);
  }(std::make_index_sequence<functors::arity<F>>());
}

template <class F>
Subject subject() {
  const FunctorInfo& info = functor_table()[functor_id<F>];
  Subject result{
      std::string(info.name()) + (F::spec.variant != nullptr ? std::string(" ") + info.spec.variant : ""), info.arity,
      [&info](const Call& call) { return info.traits != nullptr ? info.traits(call) : Traits{}; }, value_of<F, double>};
  if constexpr (functors::takes_integers<F>) result.integer = value_of<F, int64_t>;
  return result;
}

template <class... F>
std::vector<Subject> subjects(functors::List<F...> /*list*/) {
  return {subject<F>()...};
}

/// Each operand is any tensor, one that is not negative, or one of some numbers.
Call call_numbered(int64_t number, int arity) {
  constexpr std::array numbers{-2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0};
  Call call{.promoted = DType::Float64, .finite = ~0U};
  for (int i = 0; i < arity; ++i, number /= 9) {
    call.numbers[i] = number % 9 < 2 ? NAN : numbers[number % 9 - 2];
    if (number % 9 == 1 || call.numbers[i] >= 0) call.nonnegative |= 1U << static_cast<unsigned>(i);
  }
  return call;
}

/// Visits each lemma with the most general calls for which it is claimed, as it then holds for the rest.
void for_each_claim(const Subject& subject, const std::function<void(const Call&, const Lemma&)>& visit) {
  const auto count = static_cast<int64_t>(std::pow(9, subject.arity));
  for (int64_t number = 0; number < count; ++number) {
    std::vector<Lemma> fresh = lemmas_of(subject.traits(call_numbered(number, subject.arity)));
    for (int64_t place = 1; place < count; place *= 9) {
      if (number / place % 9 == 0) continue;
      const Call general = call_numbered(number - number / place % 9 * place, subject.arity);
      for (const Lemma& known : lemmas_of(subject.traits(general))) std::erase(fresh, known);
    }
    for (const Lemma& lemma : fresh) visit(call_numbered(number, subject.arity), lemma);
  }
}

std::string describe(const Subject& subject, const Call& call, const Lemma& lemma) {
  return fmt::format("{}({}; nonnegative {:#b}): {}\n", subject.name,
                     fmt::join(std::span(call.numbers).first(subject.arity), ", "), call.nonnegative, lemma.name());
}

struct NumberLogic {
  static double max(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
  static double min(double a, double b) { return -max(-a, -b); }
  static bool same(double a, double b) { return !std::isfinite(a) || std::abs(a - b) <= 1e-9 * (1 + std::abs(a)); }
  static bool at_most(double a, double b) { return !std::isfinite(a) || a <= b + 1e-12 * std::abs(a); }
  static double power(double x, double exponent) { return std::pow(x, exponent); }
  static bool never(double /*like*/) { return false; }
  static bool is_finite(double x) { return std::isfinite(x); }
};

struct RealLogic {
  static z3::expr max(const z3::expr& a, const z3::expr& b) { return z3::max(a, b); }
  static z3::expr min(const z3::expr& a, const z3::expr& b) { return z3::min(a, b); }
  static z3::expr same(const z3::expr& a, const z3::expr& b) { return a == b; }
  static z3::expr at_most(const z3::expr& a, const z3::expr& b) { return a <= b; }
  static z3::expr power(const z3::expr& x, double exponent) { return exponent > 1 ? x * power(x, exponent - 1) : x; }
  static z3::expr never(const z3::expr& like) { return like.ctx().bool_val(false); }
  /// Z3's functions are total, so the kernel alone shows gaps.
  static z3::expr is_finite(const z3::expr& /*x*/) { throw std::logic_error("Z3 is not asked about gaps"); }
};

z3::expr real_of(z3::context& context, double value) { return context.real_val(fmt::format("{:.6f}", value).c_str()); }

void collect_floors(const z3::expr& term, std::vector<z3::expr>& floors) {
  if (term.decl().decl_kind() == Z3_OP_TO_INT) floors.push_back(term);
  for (unsigned i = 0; i < term.num_args(); ++i) collect_floors(term.arg(i), floors);
}

/// The lemmas that Z3 does not prove, a line each.
std::string unproved_lemmas(const Subject& subject, const RealModel& model, int& proved) {
  std::string lines;
  z3::context context;
  for_each_claim(subject, [&](const Call& call, const Lemma& lemma) {
    if (lemma.kind == Lemma::Kind::Total) return;
    // The default solver is weak where integers and reals mix. A limit on its steps makes that a failure.
    const bool rounds = std::ranges::any_of(std::array{"floor", "ceil", "trunc"},
                                            [&](const char* name) { return subject.name.ends_with(name); });
    z3::solver solver = rounds ? z3::solver(context, z3::solver::simple()) : z3::solver(context);
    solver.set("rlimit", 1'000'000U);
    std::array<std::vector<z3::expr>, 2> sides;
    for (int i = 0; i < 2 * subject.arity; ++i) {
      const int operand = i / 2;
      const z3::expr variable = context.real_const(fmt::format("x{}", i).c_str());
      sides[i % 2].push_back(std::isnan(call.numbers[operand]) ? variable : real_of(context, call.numbers[operand]));
      if (call.is_nonnegative(1U << static_cast<unsigned>(operand))) solver.add(variable >= 0);
    }
    // As with numbers, nothing is said of a pole.
    const int divisor = subject.name == "addcdiv"         ? 2
                        : subject.name == "reciprocal"    ? 0
                        : subject.name.starts_with("div") ? 1
                                                          : -1;
    if (divisor >= 0) solver.add(sides[0][divisor] != 0);
    const z3::expr claim = holds<RealLogic, z3::expr>(lemma, model, sides[0], sides[1], context.real_const("c"));
    solver.add(!claim);
    std::vector<z3::expr> floors;
    collect_floors(claim, floors);
    // Z3 does not find by itself that no integer lies between two neighbours.
    for (const z3::expr& a : floors) {
      for (const z3::expr& b : floors) solver.add(a <= b || a >= b + 1);
    }
    if (solver.check() == z3::unsat) {
      ++proved;
    } else {
      lines += describe(subject, call, lemma);
    }
  });
  return lines;
}

Numbers draw_operands(const Subject& subject, const Call& call, Random& random) {
  Numbers operands;
  for (int i = 0; i < subject.arity; ++i) {
    const double any = random.one_in(2) ? static_cast<double>(random.between(-8, 8)) / 2 : 6 * random.normal();
    operands.push_back(!std::isnan(call.numbers[i])                          ? call.numbers[i]
                       : call.is_nonnegative(1U << static_cast<unsigned>(i)) ? std::abs(any)
                                                                             : any);
  }
  return operands;
}

/// The lemmas that the kernel breaks, a line each.
std::string broken_lemmas(const Subject& subject) {
  std::string lines;
  for_each_claim(subject, [&](const Call& call, const Lemma& lemma) {
    Random random(0);
    for (int turn = 0; turn < 4000; ++turn) {
      const Numbers x = draw_operands(subject, call, random);
      const Numbers y = draw_operands(subject, call, random);
      if (holds<NumberLogic, double>(lemma, subject.real, x, y, static_cast<double>(random.between(-8, 8)) / 4))
        continue;
      lines += fmt::format("at {} and {}, {}", x, y, describe(subject, call, lemma));
      return;
    }
  });
  return lines;
}

/// Extreme integers that break a slope or the sign, although it is said never to wrap.
std::string wrapping_lemmas(const Subject& subject) {
  constexpr std::array<int64_t, 9> extremes{INT64_MIN, INT64_MIN + 1, -3, -1, 0, 1, 2, INT64_MAX - 1, INT64_MAX};
  for (int64_t number = 0; number < static_cast<int64_t>(std::pow(9, subject.arity)) && subject.integer; ++number) {
    const Call call = call_numbered(number, subject.arity);
    const Traits traits = subject.traits(call);
    Random random(number);
    for (int turn = 0; turn < 200 && traits.never_wraps && std::ranges::count(call.numbers, 0.5) == 0; ++turn) {
      const auto draw = [&](int i) {
        const int64_t any = extremes[random.between(call.is_nonnegative(1U << static_cast<unsigned>(i)) ? 4 : 0, 8)];
        return std::isnan(call.numbers[i]) ? any : static_cast<int64_t>(call.numbers[i]);
      };
      std::vector<int64_t> x(subject.arity);
      for (int i = 0; i < subject.arity; ++i) x[i] = draw(i);
      std::vector<int64_t> y = x;
      const auto moved = static_cast<int>(random.below(subject.arity));
      y[moved] = std::max(x[moved], draw(moved));
      const int64_t before = subject.integer(x);
      const int64_t after = subject.integer(y);
      const int slope = traits.slopes[moved];
      if ((slope > 0 && after < before) || (slope < 0 && after > before) || (traits.is_nonnegative && before < 0)) {
        return fmt::format("{} at {} and {}\n", subject.name, x, y);
      }
    }
  }
  return "";
}

template <class F>
Subject with_traits(const Traits& traits) {
  Subject planted = subject<F>();
  planted.traits = [traits](const Call& /*call*/) { return traits; };
  return planted;
}

}  // namespace

TEST_CASE("Z3 proves the lemmas of every algebraic functor") {
  const std::map<std::string, RealModel> models = real_models();
  std::vector<std::string> analytic;
  int proved = 0;
  for (const Subject& subject : subjects(Functors{})) {
    if (models.contains(subject.name)) {
      CHECK(unproved_lemmas(subject, models.at(subject.name), proved) == "");
    } else {
      analytic.push_back(subject.name);
    }
  }
  WARN("Z3 proved " << proved << " lemmas of " << models.size() << " functors");
  CHECK(fmt::to_string(fmt::join(analytic, ", ")) ==
        "exp, expm1, log, log1p, sqrt, rsqrt, sin, cos, erf, tanh, sigmoid, silu, softplus, gelu, gelu tanh, round, "
        "exp2, log2, logsigmoid, isnan, isfinite, _nan_to_num, pow, _norm_slope, bitwise_not, bitwise_and, bitwise_or, "
        "bitwise_xor, bitwise_left_shift, bitwise_right_shift");
}

TEST_CASE("What Z3 is given of a functor is what its kernel computes") {
  const std::map<std::string, RealModel> models = real_models();
  z3::context context;
  Random random(0);
  for (const Subject& subject : subjects(Functors{})) {
    for (int turn = 0; turn < 300 && models.contains(subject.name); ++turn) {
      Numbers x(subject.arity);
      std::vector<z3::expr> terms;
      for (double& value : x) terms.push_back(real_of(context, value = static_cast<double>(random.between(-9, 9)) / 4));
      if (!std::isfinite(subject.real(x))) continue;
      const z3::expr result = models.at(subject.name)(terms).simplify();
      INFO(subject.name << " of " << fmt::format("{}", x));
      CHECK(NumberLogic::same(Z3_get_numeral_double(context, result), subject.real(x)));
    }
  }
}

TEST_CASE("The kernel of every functor keeps its lemmas") {
  for (const Subject& subject : subjects(Functors{})) {
    CHECK(broken_lemmas(subject) == "");
    CHECK(wrapping_lemmas(subject) == "");
  }
}

TEST_CASE("A planted false lemma is caught") {
  using namespace functors;
  const std::vector algebraic{with_traits<Relu>({.linear = {first}}),
                              with_traits<Maximum>({.keeps_min = first | second}),
                              with_traits<Mul>({.linear = {first | second}}),
                              with_traits<Mul>({.slopes = {1}}),
                              with_traits<Neg>({.keeps_product = first}),
                              with_traits<Threshold>({.slopes = {1}}),
                              with_traits<Lerp>({.selects = first | second}),
                              with_traits<Div>({.degrees = {1, 1}, .has_gaps = true}),
                              with_traits<Square>({.power = 1}),
                              with_traits<Sub>({.is_nonnegative = true})};
  int proved = 0;
  for (const Subject& planted : algebraic) {
    CHECK_THAT(unproved_lemmas(planted, real_models().at(planted.name), proved), mentions(planted.name));
    CHECK_THAT(broken_lemmas(planted), mentions(planted.name));
  }
  CHECK_THAT(broken_lemmas(with_traits<Sqrt>({.slopes = {1}, .has_gaps = true})), mentions("slope"));
  CHECK_THAT(broken_lemmas(with_traits<Log>({.keeps_max = first, .has_gaps = true})), mentions("keeps_max"));
  CHECK_THAT(broken_lemmas(with_traits<Gelu>({.slopes = {1}})), mentions("slope"));
  CHECK_THAT(broken_lemmas(with_traits<Rsqrt>({})), mentions("has no gaps"));
  CHECK_THAT(wrapping_lemmas(with_traits<Neg>({.slopes = {-1}, .never_wraps = true})), mentions("neg at"));
}

}  // namespace shardsim::internal
