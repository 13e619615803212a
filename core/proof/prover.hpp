#pragma once

#include <functional>
#include <map>
#include <memory>
#include <variant>

#include "core/proof/derivation.hpp"

namespace shardsim::internal::proof {

/// A call whose rules are to be proved.
struct Subject {
  struct Operand {
    /// Each a number, or a name that stands for every size from 1 up.
    std::vector<std::variant<int64_t, std::string>> shape;
    DType dtype;
    std::string name;
    /// Inclusive. They hold of the whole value, and need not of the pieces of a Partial.
    double low = -HUGE_VAL;
    double high = HUGE_VAL;
    bool bounds_its_pieces = false;
  };

  std::vector<Operand> operands;
  /// Writes the formula of a call that has so many outputs, and gives those. Empty for a kernel.
  std::function<formula::Exprs(const formula::Exprs& operands, size_t outputs)> write;
  /// See Premises.
  bool is_given_shape = false;
};

/// Why there is no proof, and where a counterexample is most likely.
struct Hindrance {
  std::string text;
  /// Whether an index stood in the way, and not a functor.
  bool is_about_sizes = false;
  /// The operands that what stood in the way is computed from, and the names among their sizes that it has. Neither has
  /// any if there is no formula.
  std::vector<int> operands;
  std::vector<std::string> sizes;
  /// Whether it is a reshape, or comes of one whose shards are not plain, so that the rule may hold at some sizes and
  /// rank counts alone.
  bool needs_real_sizes = false;
};

/// Derives rules from a call's formula, for all values, sizes and rank counts. It runs nothing on a trial's data. It
/// keeps the formulas that it has written, so only one thread may use it.
class Prover {
 public:
  explicit Prover(Subject subject) : subject_(std::move(subject)) {}

  /// The weakest condition under which it can prove `rule`, which must fit the call.
  std::optional<Condition> prove(const Rule& rule);
  /// A few lines. `condition` is what `prove` gave, or a stronger one.
  std::string proof(const Rule& rule, Condition condition);
  /// `condition` is one under which there is no proof.
  Hindrance hindrance(const Rule& rule, Condition condition);

 private:
  /// The formula in one case of which sizes are 1.
  struct Case {
    std::unique_ptr<formula::Formula> formula;
    /// By what the rule's Partials say of each operand's pieces.
    std::map<std::string, FormulaBounds> bounds;
  };
  struct Cases {
    /// The one with no size of 1 is first.
    std::vector<Case> all;
    /// Why there are none.
    std::string failure;
  };
  /// One case, followed as far as it goes.
  struct Attempt {
    const formula::Formula* formula;
    /// For each mesh dimension, if they were asked for; otherwise for the last that was reached.
    std::vector<std::vector<Standing>> standings;
    std::optional<Obstacle> obstacle;
  };

  Cases& cases(size_t outputs);
  void write_cases(const formula::SizeCase& assumed, size_t outputs, Cases& cases) const;
  const FormulaBounds& bounds(Case& one, const Rule& rule) const;
  Attempt attempt(Case& one, const Rule& rule, Condition condition, bool keeps_standings) const;
  bool holds_in_every_case(const Rule& rule, Condition condition);
  bool is_even_where_nonempty(const Rule& rule);
  std::vector<std::string> operand_names() const;

  Subject subject_;
  std::map<size_t, Cases> cases_;
};

}  // namespace shardsim::internal::proof
