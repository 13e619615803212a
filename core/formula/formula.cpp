#include "core/formula/formula.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/random.hpp"

namespace shardsim::internal::formula {
namespace {

/// An op's formula trusts that the op accepts the call. In a case of sizes at which it does not, this may be false.
void require_fit(bool fits) {
  if (!fits) throw NoFormula("the number of dimensions of a tensor in it depends on a size");
}

}  // namespace

const Extent& Expr::extent(int dim) const {
  require_fit(dim >= 0 && dim < ndim());
  return equation().extents[dim];
}

Extents Expr::shape() const { return {equation().extents.begin(), equation().extents.begin() + ndim()}; }

Tensor Expr::outline() const { return Tensor::abstract(Dims::filled(ndim(), 1), dtype()); }

Extent Formula::size_called(const std::string& name) {
  if (const auto known = assumed_.find(name); known != assumed_.end() && known->second) return 1;
  const auto symbol = std::ranges::find(names_, name) - names_.begin();
  constexpr size_t most_symbols = 1 << 12;
  if (names_.size() >= most_symbols) throw NoFormula("it has too many distinct sizes");
  if (symbol == std::ssize(names_)) names_.push_back(name);
  return Extent::of(static_cast<Extent::Symbol>(symbol));
}

Extent Formula::size_from(const Extents& from, std::string_view how,
                          const std::function<int64_t(const Dims&)>& compute) {
  if (std::ranges::all_of(from, &Extent::is_fixed)) {
    Dims numbers;
    for (const Extent& extent : from) numbers.push_back(extent.number());
    return compute(numbers);
  }
  std::vector<std::string> parts;
  parts.reserve(from.size());
  for (const Extent& extent : from) parts.push_back(spelt(extent));
  const std::string name = fmt::format("({} of {})", how, fmt::join(parts, " and "));
  // Names that are made of names would double at each step.
  constexpr size_t longest_name = 200;
  return size_called(name.size() <= longest_name ? name : fmt::format("(size {:x})", mix(0, name)));
}

bool Formula::is_one(const Extent& extent) const {
  const auto is_decided = [&](Extent::Symbol symbol) { return assumed_.contains(names_[symbol]); };
  // A symbol that is taken to be 1 has become the number, so one that is decided is not 1.
  if (extent.number() != 1 || std::ranges::any_of(extent.symbols(), is_decided)) return false;
  if (!extent.is_fixed()) throw UndecidedSize(names_[extent.symbols().front()]);
  return true;
}

std::string Formula::spelt(const Extent& extent) const {
  std::string text = extent.is_fixed() || extent.number() != 1 ? std::to_string(extent.number()) : "";
  for (const Extent::Symbol symbol : extent.symbols()) {
    text += (text.empty() ? "" : " * ") + (symbol < names_.size() ? names_[symbol] : "a rank's part of a size");
  }
  return text;
}

Expr Formula::add_operand(Extents shape, DType dtype) {
  const auto ndim = static_cast<int>(shape.size());
  return add({Equation::Kind::Operand, dtype, ndim, std::move(shape)});
}

Expr Formula::add(Equation equation) {
  constexpr int most_indices = 26;
  require_fit(equation.ndim <= std::ssize(equation.extents) && std::ssize(equation.extents) <= most_indices);
  for (const Read& read : equation.reads) {
    require_fit(std::ssize(read.subscripts) == equations[read.source].ndim);
    for (const Subscript& subscript : read.subscripts) {
      require_fit(subscript.index < std::ssize(equation.extents) &&
                  (subscript.index >= 0 || subscript.kind != Subscript::Kind::Plain));
    }
  }
  equation.place = static_cast<int>(places.size()) - 1;
  equations.push_back(std::move(equation));
  return {this, static_cast<int>(equations.size()) - 1};
}

}  // namespace shardsim::internal::formula
