#pragma once

#include "core/formula/formula.hpp"

namespace shardsim::internal::formula {

/// A formula's equations as people read them.
class Spelling {
 public:
  /// `operands` names each of the formula's.
  Spelling(const Formula& formula, std::vector<std::string> operands);

  /// "self", "t2" or "out".
  const std::string& name(int equation) const { return names_[equation]; }
  /// "out[i] = sum over j of self[i, j]".
  std::string line(int equation) const;
  /// "mul", "sum" or "reshape".
  std::string verb(int equation) const;
  static char letter(int index);

 private:
  std::string element(const Equation& equation, const Read& read) const;
  std::string right_side(int equation) const;
  std::string mapped(int equation, const std::vector<std::string>& elements) const;

  const Formula& formula_;
  std::vector<std::string> names_;
};

}  // namespace shardsim::internal::formula
