#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "core/formula/extent.hpp"
#include "core/tensor/tensor.hpp"

// What an op computes, as a list of equations in index notation:
//
//   t1[i, j, k] = self[i, k] * mat2[k, j]
//   out[i, j] = sum over k of t1[i, j, k]
//
// A formula also has to say all that makes a rank's call differ from one device's: an argument that stays as written,
// and each check of shapes or values that a shard or a piece could fail.
namespace shardsim::internal::formula {

/// A position that is worked out from an index.
struct Arithmetic {
  /// Such as "{} + 1", where the braces are the index.
  std::string text;
  /// `size` is that of the dimension that is read. A position outside it gives the equation's `number`.
  std::function<int64_t(int64_t index, int64_t size)> position;
  /// What each step of a subscript's `inner` index adds to the position.
  int64_t inner_step = 1;
};

/// Where one dimension of a tensor is read.
struct Subscript {
  enum class Kind : uint8_t {
    /// At `index`, whose extent is the dimension's.
    Plain,
    /// At 0, as the dimension has size 1.
    First,
    /// These need the whole dimension: at `arithmetic` of `index`, at what the second read holds, and everywhere.
    Computed,
    LookedUp,
    Whole,
    /// Nowhere, and its size does not matter.
    Unread,
  };

  Kind kind = Kind::Plain;
  int index = -1;
  std::shared_ptr<const Arithmetic> arithmetic;
  /// A second index of a Computed subscript, which runs through a window; -1 if it has none.
  int inner = -1;
};

struct Read {
  /// An earlier equation.
  int source;
  std::vector<Subscript> subscripts;
};

enum class Folding : uint8_t { Sum, Product, Max, Min, Norm, ArgMax, ArgMin };

/// Defines one tensor. Its first `ndim` indices are *free*, and are its dimensions. The rest are *bound*.
struct Equation {
  enum class Kind : uint8_t {
    Operand,
    /// `number` everywhere. These four read only shapes.
    Constant,
    /// The value of index 0.
    Position,
    /// The number of values that the bound indices take.
    Count,
    /// No value: the op refuses shapes that do not fit these reads.
    Requirement,
    /// `functor` of the reads.
    Map,
    /// `folding` of the read, over the bound indices.
    Fold,
    /// The read's element.
    Move,
    /// The same, for a read with a LookedUp subscript. A third read lists the positions of the rows that the table
    /// holds, along a bound index, and any other row is zero.
    Lookup,
    /// The reads one after another, along `dim`.
    Join,
    /// The read's elements in row-major order.
    Reshape,
    /// The positions that sort the read along `dim`, stably.
    Order,
  };

  Kind kind;
  DType dtype = DType::Bool;
  int ndim = 0;
  Extents extents;
  std::vector<Read> reads;

  int functor = -1;
  /// The dtype that a Map takes its operands in.
  DType compute = DType::Bool;
  Folding folding = Folding::Sum;
  /// Whether a Fold of no elements is refused, or a Requirement whose bound indices take no values.
  bool needs_elements = false;
  /// Whether a Requirement refuses some values of its read.
  bool checks_values = false;
  /// A Constant, what a Move or Lookup gives where it reads nothing, a norm's order, or whether an Order descends.
  std::optional<Scalar> number;
  int dim = 0;
  /// The free indices, one bit each, whose extent is an argument, which stays as written on every rank.
  uint32_t literal = 0;
  /// For each dimension that a Reshape reads, the one of its own that shrinks with it; -1 if none does.
  std::vector<int> follows;
  /// An index in `Formula::places`.
  int place = 0;
};

class Formula;

/// A tensor of a formula.
struct Expr {
  const Equation& equation() const;
  int ndim() const { return equation().ndim; }
  DType dtype() const { return equation().dtype; }
  const Extent& extent(int dim) const;
  Extents shape() const;
  /// An abstract tensor with its dtype and as many dimensions, of size 1.
  Tensor outline() const;

  Formula* formula;
  int id;
};
using Exprs = std::vector<Expr>;

/// Which unknown sizes are taken to be 1, and which to be anything else, by name.
using SizeCase = std::map<std::string, bool, std::less<>>;

/// Thrown where a formula depends on whether an unknown size is 1. It is then written once for each answer.
struct UndecidedSize : std::exception {
  explicit UndecidedSize(std::string size) : name(std::move(size)) {}
  std::string name;
};

class Formula {
 public:
  explicit Formula(SizeCase assumed = {}) : assumed_(std::move(assumed)) {}
  Formula(const Formula&) = delete;
  Formula& operator=(const Formula&) = delete;

  /// The same name gives the same extent.
  Extent size_called(const std::string& name);
  /// `compute` of the sizes `from`. The same `how` of the same sizes gives the same extent.
  Extent size_from(const Extents& from, std::string_view how, const std::function<int64_t(const Dims&)>& compute);
  /// May throw UndecidedSize.
  bool is_one(const Extent& extent) const;
  std::string spelt(const Extent& extent) const;
  const SizeCase& assumed() const { return assumed_; }

  /// Operands come first, in order.
  Expr add_operand(Extents shape, DType dtype);
  Expr add(Equation equation);
  /// The equations from now on are those of the call at `place`, such as "clamp (step 3 of f)".
  void enter(std::string place) { places.push_back(std::move(place)); }

  std::deque<Equation> equations;
  std::vector<int> outputs;
  std::vector<std::string> places{""};

 private:
  SizeCase assumed_;
  /// By symbol.
  std::vector<std::string> names_;
};

inline const Equation& Expr::equation() const { return formula->equations[id]; }

}  // namespace shardsim::internal::formula
