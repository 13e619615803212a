#pragma once

#include "core/formula/spelling.hpp"
#include "core/proof/derivation.hpp"

namespace shardsim::internal::proof {

/// Puts a derivation into words.
class Wording {
 public:
  Wording(const formula::Formula& formula, std::vector<std::string> operands)
      : formula_(formula), spelling_(formula, std::move(operands)) {}

  /// Whole lines. `standings` has those of each mesh dimension.
  std::string steps(const Rule& rule, const std::vector<std::vector<Standing>>& standings) const;
  /// One line, with no end.
  std::string obstacle(const Obstacle& obstacle, const std::vector<Standing>& standings) const;

 private:
  std::string reason(int equation, std::string_view pattern, int index, const Standing& standing) const;
  std::vector<int> worth_showing(const std::vector<Standing>& standings) const;
  std::vector<std::string> lines(const Rule& rule, size_t mesh_dim, const std::vector<Standing>& standings) const;

  const formula::Formula& formula_;
  formula::Spelling spelling_;
};

/// Whether every rank simply repeats one device's call, so that the rule holds whatever the op computes.
bool is_trivial(const Rule& rule);
std::string word_trivial_proof(const Rule& rule);
/// The last line of a proof: what it covers.
std::string word_scope(Condition condition);

}  // namespace shardsim::internal::proof
