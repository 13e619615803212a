#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "core/tensor/functors/functor.hpp"
#include "sim/judges/rules/host_relay.hpp"
#include "sim/judges/rules/value_line.hpp"

namespace shardsim::internal::rules {

using EdgeKind = functors::Edge::Kind;

/// One edge of one kernel inside an op, or a cut: a position that an argument names, against the size that it is in.
struct Site {
  EdgeKind kind;
  /// "clamp (step 3 of f)".
  std::string place;
  /// The argument's name, for a cut.
  std::string cut;
};

/// One element at an edge.
struct Meeting {
  double margin() const { return subject - bound; }
  /// How much higher its margin is. It tells subjects apart even where the bound dwarfs them.
  double rise_over(const Meeting& other) const { return (subject - other.subject) - (bound - other.bound); }

  double subject = 0;
  double bound = 0;
};

/// All the elements at one site, in one run.
struct Reading {
  void add(const Meeting& meeting);
  void add(const Reading& other);
  bool is_below() const { return is_present && lowest.margin() < 0; }
  bool is_above() const { return is_present && highest.margin() > 0; }
  /// Whether an edge of this kind gave this answer.
  bool answers(EdgeKind kind, bool answer) const;
  /// The highest for a positive `direction`, and else the lowest.
  const Meeting& furthest(int direction) const { return direction > 0 ? highest : lowest; }

  bool is_present = false;
  bool touches = false;
  Meeting lowest;
  Meeting highest;
};

/// By site. Those that a run did not get to are absent, or past the end.
using Readings = std::vector<Reading>;
inline Reading reading_at(const Readings& readings, size_t site) {
  return site < readings.size() ? readings[site] : Reading{};
}

/// Runs an op on one device, and reads how its values lie against every edge inside it.
class EdgeWatch final : private HostRelay {
 public:
  EdgeWatch(const RuleProblem& problem, const TrialOp& trial_op) : problem_(problem), trial_op_(trial_op) {}

  /// Empty if an integer wrapped round, which is for `special_values` to try.
  std::optional<Readings> observe(const SizeCase& size_case, const Point& point);
  /// In the order in which they were first met.
  const std::vector<Site>& sites() const { return sites_; }
  /// Whether it has done as much work as one entry may take. That is counted, not timed, so a verdict repeats.
  bool is_spent() const;

 private:
  void map(const MapCall& call) override;
  void matmul(const MatmulCall& call) override;
  Tensors watch_call(const std::string& place, const Op& op, Operands operands, const Args& args);
  void watch_kernel(Operands inputs);
  void read_edges(const MapCall& call);
  void read_cuts(const Op& op, Operands operands, const Args& args);
  void read_logic(const Op& op, const Tensor& result);
  bool wraps(const MapCall& call);
  /// `slot` tells apart the edges of one launch.
  Reading& reading_for(int launch, int slot, EdgeKind kind, std::string_view cut = {});

  const RuleProblem& problem_;
  const TrialOp& trial_op_;
  std::vector<Site> sites_;
  std::map<std::tuple<std::string, int, int>, size_t> site_numbers_;
  int64_t runs_ = 0;
  int64_t work_ = 0;

  // Of the run in progress.
  Readings readings_;
  const std::string* place_ = nullptr;
  /// How often the call has launched each functor with edges. Other launches come and go with the shapes.
  std::map<int, int> launches_;
  bool reads_bends_ = false;
  bool has_wrapped_ = false;
  std::array<Numbers, most_map_inputs> operands_;
};

}  // namespace shardsim::internal::rules
