#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardsim::internal {

/// Masked is a Sum that a lookup in a sharded table has left.
enum class Reduction : uint8_t { Sum, Avg, Max, Min, Product, Norm, Masked };

/// What one mesh dimension does to a tensor. Fields that its kind does not use keep their defaults.
struct Placement {
  enum class Kind : uint8_t { Replicate, Shard, Partial };

  Kind kind = Kind::Replicate;
  Reduction reduction = Reduction::Sum;
  /// May be negative until a Layout has seen it.
  int dim = 0;
  /// Above 1 for a strided shard.
  int64_t split_factor = 1;
  /// The p of a pending norm.
  double order = 0;
  /// The 1 of `S(0)[1]`: of the mesh dimensions that cut one tensor dimension, those with lower turns cut first.
  /// Without turns they cut from left to right.
  int turn = no_turn;

  static constexpr int no_turn = -1;

  static Placement replicate() { return {}; }
  static Placement shard(int dim, int64_t split_factor = 1) { return {Kind::Shard, Reduction::Sum, dim, split_factor}; }
  static Placement partial(Reduction reduction = Reduction::Sum) { return {Kind::Partial, reduction}; }
  static Placement norm(double order) { return {Kind::Partial, Reduction::Norm, 0, 1, order}; }

  /// What this does to dimension `tensor_dim`, as the placement of a vector that lies along it.
  Placement along(int tensor_dim) const {
    return is_shard() && dim == tensor_dim ? Placement{kind, reduction, 0, split_factor, order, turn} : Placement{};
  }

  bool has_turn() const { return turn != no_turn; }
  bool is_replicate() const { return kind == Kind::Replicate; }
  bool is_shard() const { return kind == Kind::Shard; }
  bool is_partial() const { return kind == Kind::Partial; }
  bool is_partial(Reduction wanted) const { return is_partial() && reduction == wanted; }
  /// A Partial whose value is a linear function of its pieces.
  bool is_linear_partial() const {
    return is_partial(Reduction::Sum) || is_partial(Reduction::Avg) || is_partial(Reduction::Masked);
  }
  /// A Partial whose value, where all pieces are equal, is that of each.
  bool keeps_equal_pieces() const {
    return is_partial(Reduction::Avg) || is_partial(Reduction::Max) || is_partial(Reduction::Min);
  }

  friend bool operator==(const Placement&, const Placement&) = default;
};

/// Whether one tensor may have both: any two but Partials whose reductions do not commute.
inline bool partials_mix(const Placement& a, const Placement& b) {
  return !a.is_partial() || !b.is_partial() || a == b || (a.is_linear_partial() && b.is_linear_partial());
}

using Placements = std::vector<Placement>;

/// Refuses turns that do not number the shards of one tensor dimension 0, 1, ... Where dimensions are counted from both
/// ends, only a shape shows which are the same, so that is left to the Layout.
void check_turns(const Placements& placements);

/// The shards for which a rule holds, from the weakest demand to the strongest.
enum class Condition : uint8_t { Always, Nonempty, Even };

/// A rule on a mesh: for each operand and each output, one placement a mesh dimension.
struct Rule {
  std::vector<Placements> inputs;
  std::vector<Placements> outputs;

  friend bool operator==(const Rule&, const Rule&) = default;
};

std::string_view name_of(Reduction reduction);
/// The short spellings: "S(0)", "[S(0), R]", and "S(0), R -> S(0)" (with brackets only on an N-D mesh).
std::string to_string(const Placement& placement);
std::string to_string(const Placements& placements);
std::string to_string(const Rule& rule);

/// These read the short spellings and PyTorch's long and printed ones, in any letter case and spacing.
Reduction parse_reduction(std::string_view text);
Placement parse_placement(std::string_view text);
/// One placement, or several with commas between, with or without brackets or parentheses round them.
Placements parse_placements(std::string_view text);
/// Refuses turns.
Rule parse_rule(std::string_view text);

}  // namespace shardsim::internal
