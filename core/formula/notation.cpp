#include "core/formula/notation.hpp"

namespace shardsim::internal::formula {
namespace {

using Kind = Equation::Kind;
using At = Subscript::Kind;

Equation shaped(Kind kind, DType dtype, Extents shape) {
  const auto ndim = static_cast<int>(shape.size());
  return {kind, dtype, ndim, std::move(shape)};
}

Read read_plainly(Expr x) {
  Read read{x.id, std::vector<Subscript>(x.ndim())};
  for (int d = 0; d < x.ndim(); ++d) read.subscripts[d].index = d;
  return read;
}

Read read_all(Expr x, At kind) { return {x.id, std::vector(x.ndim(), Subscript{kind})}; }

int add_index(Equation& equation, const Extent& extent) {
  equation.extents.push_back(extent);
  return static_cast<int>(equation.extents.size()) - 1;
}

/// The extent that dimensions of these two broadcast to.
Extent broadcast_extent(const Formula& formula, const Extent& a, const Extent& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || formula.is_one(a)) return b;
  // Neither is 1, so they are equal wherever the op accepts them.
  return formula.is_one(b) || a.is_fixed() ? a : b;
}

/// Widens `shape` to take the first `count` dimensions of `x`, which line up with its last.
void broadcast_into(Extents& shape, Expr x, int count) {
  if (count > std::ssize(shape)) shape.insert(shape.begin(), count - shape.size(), Extent(1));
  for (int d = 0; d < count; ++d) {
    Extent& extent = shape[shape.size() - count + d];
    extent = broadcast_extent(*x.formula, extent, x.extent(d));
  }
}

Read read_broadcast(Expr x, int count, const Extents& shape) {
  Read read{x.id, {}};
  read.subscripts.reserve(x.ndim());
  for (int d = 0; d < count; ++d) {
    const int index = static_cast<int>(shape.size()) - count + d;
    const bool is_stretched = x.extent(d) == 1 && shape.at(index) != 1;
    read.subscripts.push_back(is_stretched ? Subscript{At::First} : Subscript{At::Plain, index});
  }
  return read;
}

Equation fold_of(Folding folding, Expr x, const Dims& dims, bool keep) {
  const bool gives_positions = folding == Folding::ArgMax || folding == Folding::ArgMin;
  Equation equation{Kind::Fold, gives_positions ? DType::Int64 : x.dtype()};
  Read read = read_plainly(x);
  for (int d = 0; d < x.ndim(); ++d) {
    if (keep || !dims.contains(d)) read.subscripts[d].index = add_index(equation, dims.contains(d) ? 1 : x.extent(d));
  }
  equation.ndim = static_cast<int>(equation.extents.size());
  for (const int64_t d : dims) read.subscripts.at(d).index = add_index(equation, x.extent(static_cast<int>(d)));
  equation.reads = {std::move(read)};
  equation.folding = folding;
  return equation;
}

Expr add_lookup(Equation equation, Expr table, int dim, const std::optional<Expr>& held) {
  Subscript& row = equation.reads[0].subscripts.at(dim) = {At::LookedUp};
  if (held) {
    const Subscript bound = row = {At::Plain, add_index(equation, table.extent(dim))};
    equation.reads.push_back({held->id, {bound}});
    equation.number = 0;
  }
  equation.dim = dim;
  return table.formula->add(std::move(equation));
}

}  // namespace

Expr map(int functor, std::span<const Argument> arguments) {
  if (functor == functor_id<functors::Mul>) {
    // No lemma knows that two operands are one tensor.
    const Expr* const a = std::get_if<Expr>(arguments.data());
    const Expr* const b = std::get_if<Expr>(&arguments[1]);
    if (a != nullptr && b != nullptr && a->id == b->id && a->dtype() != DType::Bool) return map<functors::Square>(*a);
  }
  std::array<Tensor, functors::most_operands> outlines;
  std::array<Input, functors::most_operands> slots;
  Extents shape;
  Formula* formula = nullptr;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Expr* const tensor = std::get_if<Expr>(&arguments[i]);
    if (tensor == nullptr) {
      slots[i] = std::get<Input>(arguments[i]);
      continue;
    }
    slots[i] = outlines[i] = tensor->outline();
    broadcast_into(shape, *tensor, tensor->ndim());
    formula = tensor->formula;
  }
  const Inputs inputs(slots.data(), arguments.size());
  const FunctorInfo& info = functor_table()[functor];
  Equation equation = shaped(Kind::Map, apply_functor(functor, inputs).dtype(), shape);
  equation.functor = functor;
  equation.compute =
      info.spec.types == functors::Types::Predicate ? describe_call(info, inputs).promoted : equation.dtype;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const Expr* const tensor = std::get_if<Expr>(&arguments[i])) {
      equation.reads.push_back(read_broadcast(*tensor, tensor->ndim(), shape));
    } else {
      equation.reads.push_back(
          {formula->add({.kind = Kind::Constant, .dtype = slots[i].dtype(), .number = slots[i].number}).id, {}});
    }
  }
  return formula->add(std::move(equation));
}

Expr converted(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Equation equation = shaped(Kind::Map, dtype, x.shape());
  equation.reads = {read_plainly(x)};
  equation.functor = functor_id<functors::Copy>;
  equation.compute = dtype;
  return x.formula->add(std::move(equation));
}

Expr constant_like(Expr x, Scalar value, DType dtype) {
  Equation equation = shaped(Kind::Constant, dtype, x.shape());
  equation.reads = {read_plainly(x)};
  equation.number = value;
  return x.formula->add(std::move(equation));
}

Expr positions(Expr x, int dim) {
  const Extent& length = x.extent(dim);
  Equation equation = shaped(Kind::Position, DType::Int64, Extents(x.ndim() - dim));
  equation.extents[0] = length;
  equation.reads = {read_all(x, At::Unread)};
  equation.reads[0].subscripts[dim] = {At::Plain, 0};
  return x.formula->add(std::move(equation));
}

Expr counting(Formula& formula, const Extent& length) {
  return formula.add(shaped(Kind::Position, DType::Int64, {length}));
}

Expr count(Expr x, const Dims& dims) {
  Equation equation{Kind::Count, is_floating(x.dtype()) ? x.dtype() : DType::Float32};
  equation.reads = {read_all(x, At::Unread)};
  for (const int64_t d : dims) {
    equation.reads[0].subscripts.at(d) = {At::Plain, add_index(equation, x.extent(static_cast<int>(d)))};
  }
  return x.formula->add(std::move(equation));
}

Expr fold(Folding folding, Expr x, const Dims& dims, bool keep, double order) {
  Equation equation = fold_of(folding, x, dims, keep);
  if (folding == Folding::Norm) equation.number = order;
  equation.needs_elements =
      folding == Folding::Norm ? order < 0 : folding != Folding::Sum && folding != Folding::Product;
  return x.formula->add(std::move(equation));
}

Expr total(Folding folding, Expr x, const Dims& dims, bool keep) {
  return x.formula->add(fold_of(folding, x, dims, keep));
}

Expr contract(Expr a, std::string_view of_a, Expr b, std::string_view of_b, std::string_view result) {
  const std::array factors{std::pair(a, of_a), std::pair(b, of_b)};
  const auto leading = [](const auto& factor) { return factor.first.ndim() - static_cast<int>(factor.second.size()); };
  Extents stack;
  for (const auto& factor : factors) broadcast_into(stack, factor.first, leading(factor));
  Equation terms = shaped(Kind::Map, a.dtype(), stack);
  terms.ndim += static_cast<int>(result.size()) + 1;
  terms.extents.resize(terms.ndim);
  terms.functor = functor_id<functors::Mul>;
  terms.compute = a.dtype();
  for (const auto& factor : factors) {
    Read& read = terms.reads.emplace_back(read_broadcast(factor.first, leading(factor), stack));
    for (const char letter : factor.second) {
      const auto index = static_cast<int>(stack.size() + std::min(result.find(letter), result.size()));
      terms.extents[index] = factor.first.extent(static_cast<int>(read.subscripts.size()));
      read.subscripts.push_back({At::Plain, index});
    }
  }
  const auto summed = [&](const auto& factor) {
    return leading(factor) + static_cast<int>(factor.second.find_first_not_of(result));
  };
  require_aligned(a, summed(factors[0]), b, summed(factors[1]));
  const int last = terms.ndim - 1;
  return sum(a.formula->add(std::move(terms)), {last});
}

Expr arranged(Expr x, const Dims& targets, int ndim) {
  Equation equation = shaped(Kind::Move, x.dtype(), Extents(ndim));
  Read& read = equation.reads.emplace_back(read_all(x, At::First));
  for (int d = 0; d < targets.size(); ++d) {
    if (targets[d] < 0) continue;
    equation.extents.at(targets[d]) = x.extent(d);
    read.subscripts[d] = {At::Plain, static_cast<int>(targets[d])};
  }
  return x.formula->add(std::move(equation));
}

Expr with_unit_dim(Expr x, int dim) {
  Dims targets;
  for (int d = 0; d < x.ndim(); ++d) targets.push_back(d < dim ? d : d + 1);
  return arranged(x, targets, x.ndim() + 1);
}

Expr without_unit_dims(Expr x, const Dims& dims) {
  Dims targets;
  int kept = 0;
  for (int d = 0; d < x.ndim(); ++d) targets.push_back(dims.contains(d) ? -1 : kept++);
  return arranged(x, targets, kept);
}

Expr stretched(Expr x, const Extents& shape, uint32_t literal) {
  Extents reached = shape;
  broadcast_into(reached, x, x.ndim());
  Equation equation = shaped(Kind::Move, x.dtype(), shape);
  equation.reads = {read_broadcast(x, x.ndim(), shape)};
  equation.literal = literal;
  return x.formula->add(std::move(equation));
}

Expr indexed(Expr x, int dim, const std::optional<Extent>& extent, Arithmetic arithmetic, std::optional<Scalar> fill) {
  Equation equation{Kind::Move, x.dtype()};
  Read& read = equation.reads.emplace_back(read_plainly(x));
  read.subscripts.at(dim) = {At::Computed, -1, std::make_shared<const Arithmetic>(std::move(arithmetic))};
  for (int d = 0; d < x.ndim(); ++d) {
    if (d != dim || extent) read.subscripts[d].index = add_index(equation, d == dim ? *extent : x.extent(d));
  }
  equation.ndim = static_cast<int>(equation.extents.size());
  equation.number = fill;
  return x.formula->add(std::move(equation));
}

Expr windows(Expr x, int dim, const Extent& count, const Extent& size, Arithmetic start, std::optional<Scalar> fill) {
  Extents shape = x.shape();
  shape.at(dim) = count;
  shape.push_back(size);
  Equation equation = shaped(Kind::Move, x.dtype(), std::move(shape));
  equation.reads.emplace_back(read_plainly(x)).subscripts[dim] = {
      At::Computed, dim, std::make_shared<const Arithmetic>(std::move(start)), x.ndim()};
  equation.number = fill;
  return x.formula->add(std::move(equation));
}

Expr resized(Expr x, int dim, const Extent& extent) {
  return indexed(x, dim, extent, {"{}", [](int64_t index, int64_t /*size*/) { return index; }}, Scalar(false));
}

Expr joined(const Exprs& parts, int dim) {
  Formula& formula = *parts.at(0).formula;
  Equation equation = shaped(Kind::Join, parts[0].dtype(), parts[0].shape());
  Extent length = parts[0].extent(dim);
  for (const Expr part : parts) {
    if (!equation.reads.empty()) {
      length =
          formula.size_from({length, part.extent(dim)}, "the sum", [](const Dims& two) { return two[0] + two[1]; });
    }
    equation.reads.emplace_back(read_plainly(part)).subscripts.at(dim).kind = At::Whole;
  }
  equation.extents[dim] = length;
  equation.dim = dim;
  return formula.add(std::move(equation));
}

Expr reshaped(Expr x, const Extents& shape, std::vector<int> follows) {
  Equation equation = shaped(Kind::Reshape, x.dtype(), shape);
  equation.reads = {read_all(x, At::Whole)};
  equation.follows = std::move(follows);
  return x.formula->add(std::move(equation));
}

Expr merged(Expr x, int first, int last) {
  Extents shape;
  std::vector<int> follows;
  for (int d = 0; d < x.ndim(); ++d) {
    if (d <= first || d > last) shape.emplace_back(1);
    shape.back() = shape.back() * x.extent(d);
    follows.push_back(static_cast<int>(shape.size()) - 1);
  }
  return reshaped(x, shape, std::move(follows));
}

Expr rows_at(Expr table, int dim, Expr index, const std::optional<Expr>& held) {
  Equation equation{.kind = Kind::Lookup, .dtype = table.dtype(), .reads = {read_plainly(table), read_plainly(index)}};
  for (int d = 0; d < table.ndim(); ++d) {
    if (d != dim) equation.reads[0].subscripts[d].index = add_index(equation, table.extent(d));
    for (int own = 0; own < index.ndim() && d == dim; ++own) {
      equation.reads[1].subscripts[own].index = add_index(equation, index.extent(own));
    }
  }
  equation.ndim = static_cast<int>(equation.extents.size());
  return add_lookup(std::move(equation), table, dim, held);
}

Expr elements_at(Expr table, int dim, Expr index, const std::optional<Expr>& held) {
  Equation equation = shaped(Kind::Lookup, table.dtype(), index.shape());
  equation.reads = {read_plainly(table), read_plainly(index)};
  for (int d = 0; d < table.ndim(); ++d) {
    // A shorter index reads the start of the table, and so does each shard of it.
    if (table.extent(d) != index.extent(d)) equation.reads[0].subscripts[d].kind = At::Whole;
  }
  return add_lookup(std::move(equation), table, dim, held);
}

Expr broadcast_rows_at(Expr table, int dim, Expr index, const std::optional<Expr>& held) {
  Extents shape;
  broadcast_into(shape, table, dim);
  broadcast_into(shape, index, index.ndim());
  Equation equation = shaped(Kind::Lookup, table.dtype(), shape);
  equation.reads = {read_broadcast(table, dim, shape), read_broadcast(index, index.ndim(), shape)};
  std::vector<Subscript>& subscripts = equation.reads[0].subscripts;
  subscripts.emplace_back();
  for (int d = dim + 1; d < table.ndim(); ++d) subscripts.push_back({At::Plain, add_index(equation, table.extent(d))});
  equation.ndim = static_cast<int>(equation.extents.size());
  return add_lookup(std::move(equation), table, dim, held);
}

Expr sorting_order(Expr x, int dim, bool descending) {
  Equation equation = shaped(Kind::Order, DType::Int64, x.shape());
  equation.reads.emplace_back(read_plainly(x)).subscripts.at(dim).kind = At::Whole;
  equation.dim = dim;
  equation.number = descending;
  return x.formula->add(std::move(equation));
}

void require_whole(Expr x, const Dims& dims) {
  Equation equation{.kind = Kind::Requirement, .reads = {read_all(x, At::Unread)}};
  for (const int64_t d : dims) equation.reads[0].subscripts.at(d).kind = At::Whole;
  x.formula->add(std::move(equation));
}

void require_aligned(Expr a, int dim_of_a, Expr b, int dim_of_b) {
  Equation equation{.kind = Kind::Requirement, .reads = {read_all(a, At::Unread), read_all(b, At::Unread)}};
  const Subscript shared{At::Plain, add_index(equation, a.extent(dim_of_a))};
  equation.reads[0].subscripts[dim_of_a] = equation.reads[1].subscripts.at(dim_of_b) = shared;
  a.formula->add(std::move(equation));
}

void require_same_shape(Expr a, Expr b) {
  a.formula->add({.kind = Kind::Requirement, .extents = a.shape(), .reads = {read_plainly(a), read_plainly(b)}});
}

void require_nonempty(Expr x, int dim) {
  Equation equation{.kind = Kind::Requirement, .reads = {read_all(x, At::Unread)}, .needs_elements = true};
  equation.reads[0].subscripts.at(dim) = {At::Plain, add_index(equation, x.extent(dim))};
  x.formula->add(std::move(equation));
}

void require_values(Expr x) {
  x.formula->add({.kind = Kind::Requirement, .reads = {read_all(x, At::Unread)}, .checks_values = true});
}

}  // namespace shardsim::internal::formula
