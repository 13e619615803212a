#include "core/formula/spelling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal::formula {
namespace {

std::string letters(int first, int end) {
  std::vector<char> all;
  for (int index = first; index < end; ++index) all.push_back(Spelling::letter(index));
  return fmt::to_string(fmt::join(all, ", "));
}

bool is_number(const Equation& equation) { return equation.kind == Equation::Kind::Constant && equation.reads.empty(); }

}  // namespace

Spelling::Spelling(const Formula& formula, std::vector<std::string> operands)
    : formula_(formula), names_(std::move(operands)) {
  int temporaries = 0;
  for (int id = static_cast<int>(names_.size()); id < std::ssize(formula.equations); ++id) {
    const Equation& equation = formula.equations[id];
    const auto output = std::ranges::find(formula.outputs, id) - formula.outputs.begin();
    if (output < std::ssize(formula.outputs)) {
      names_.push_back(formula.outputs.size() == 1 ? "out" : fmt::format("out{}", output));
    } else if (is_number(equation)) {
      names_.push_back(to_string(*equation.number));
    } else {
      names_.push_back(equation.kind == Equation::Kind::Requirement ? "" : fmt::format("t{}", ++temporaries));
    }
  }
}

char Spelling::letter(int index) { return "ijklmnopqrstuvwxyzabcdefgh"[index]; }

std::string Spelling::verb(int equation) const {
  const Equation& own = formula_.equations[equation];
  if (own.kind == Equation::Kind::Map) {
    if (own.functor == functor_id<functors::Copy>) return fmt::format("to_{}", name_of(own.dtype));
    const FunctorInfo& info = functor_table()[own.functor];
    const std::string_view variant = info.spec.variant == nullptr ? functors::by_numbers : info.spec.variant;
    return variant == functors::by_numbers ? std::string(info.name()) : fmt::format("{}_{}", info.name(), variant);
  }
  if (own.kind == Equation::Kind::Fold) {
    constexpr std::array foldings{"sum", "product", "max", "min", "norm", "argmax", "argmin"};
    return (own.number ? fmt::format("{}-", own.number->real()) : "") + foldings[static_cast<size_t>(own.folding)];
  }
  constexpr std::array kinds{"operand", "constant", "position", "count", "check",   "",
                             "",        "move",     "lookup",   "cat",   "reshape", "argsort"};
  return kinds[static_cast<size_t>(own.kind)];
}

std::string Spelling::element(const Equation& equation, const Read& read) const {
  std::vector<std::string> parts;
  for (const Subscript& subscript : read.subscripts) {
    const std::string index = subscript.index < 0 ? ":" : std::string(1, letter(subscript.index));
    if (subscript.kind == Subscript::Kind::LookedUp) {
      parts.push_back(element(equation, equation.reads[1]));
    } else if (subscript.kind == Subscript::Kind::Computed) {
      parts.push_back(replaced(subscript.arithmetic->text, "{}", index));
      if (subscript.inner < 0) continue;
      const int64_t step = subscript.arithmetic->inner_step;
      parts.back() += step == 1 ? " + " : fmt::format(" + {} * ", step);
      parts.back() += letter(subscript.inner);
    } else if (subscript.kind == Subscript::Kind::Whole && equation.kind != Equation::Kind::Lookup) {
      parts.emplace_back(":");
    } else {
      parts.push_back(subscript.kind == Subscript::Kind::First ? "0" : index);
    }
  }
  return parts.empty() ? name(read.source) : fmt::format("{}[{}]", name(read.source), fmt::join(parts, ", "));
}

std::string Spelling::mapped(int equation, const std::vector<std::string>& elements) const {
  const std::string called = verb(equation);
  constexpr std::array<std::pair<std::string_view, char>, 4> signs{
      {{"add", '+'}, {"sub", '-'}, {"mul", '*'}, {"div", '/'}}};
  for (const auto& [op, sign] : signs) {
    if (called != op) continue;
    const std::string scale = elements.size() > 2 && elements[2] != "1" ? elements[2] + " * " : "";
    return fmt::format("{} {} {}{}", elements[0], sign, scale, elements[1]);
  }
  return fmt::format("{}({})", called, fmt::join(elements, ", "));
}

std::string Spelling::right_side(int equation) const {
  const Equation& own = formula_.equations[equation];
  std::vector<std::string> elements;
  elements.reserve(own.reads.size());
  for (const Read& read : own.reads) elements.push_back(element(own, read));
  const std::string bound = letters(own.ndim, static_cast<int>(own.extents.size()));
  switch (own.kind) {
    case Equation::Kind::Operand:
      return "the input as it is";
    case Equation::Kind::Constant:
      return to_string(*own.number);
    case Equation::Kind::Position:
      return elements.empty() ? "i" : fmt::format("the position i in {}", elements[0]);
    case Equation::Kind::Count:
      return fmt::format("the count of {} in {}", bound.empty() ? "elements" : bound, elements[0]);
    case Equation::Kind::Requirement:
      return fmt::format("the check of the {} of {}", own.checks_values ? "values" : "sizes",
                         fmt::join(elements, " and "));
    case Equation::Kind::Map:
      return mapped(equation, elements);
    case Equation::Kind::Fold:
      return fmt::format("{} over {} of {}", verb(equation), bound.empty() ? "nothing" : bound, elements[0]);
    case Equation::Kind::Move:
    case Equation::Kind::Lookup:
      if (elements.size() > 2) return fmt::format("{} where {} is {}, or 0", elements[0], elements[2], elements[1]);
      return own.number ? fmt::format("{}, or {} past its ends", elements[0], to_string(*own.number)) : elements[0];
    case Equation::Kind::Reshape:
      return fmt::format("{} in row-major order", name(own.reads[0].source));
    case Equation::Kind::Join:
    case Equation::Kind::Order:
      break;
  }
  return fmt::format("{}({})", verb(equation), fmt::join(elements, ", "));
}

std::string Spelling::line(int equation) const {
  const int ndim = formula_.equations[equation].ndim;
  if (name(equation).empty()) return right_side(equation);
  return fmt::format("{}{} = {}", name(equation), ndim == 0 ? "" : "[" + letters(0, ndim) + "]", right_side(equation));
}

}  // namespace shardsim::internal::formula
