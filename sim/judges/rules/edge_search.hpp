#pragma once

#include <vector>

#include "sim/judges/rules/leads.hpp"
#include "sim/judges/rules/line_scan.hpp"

namespace shardsim::internal::rules {

/// The furthest that a site's margin has gone in one direction, and where.
struct Approach {
  Meeting meeting;
  Lead lead;
  std::shared_ptr<const SizeCase> size_case;
  /// How many lines have gone as far.
  int lines = 0;
  /// Whether the margin changes along the lead's line.
  bool is_moved = false;
};

/// All that has been seen of one site.
struct SiteRecord {
  const Approach& approach(int direction) const { return direction > 0 ? highest : lowest; }

  Reading seen;
  /// The same, from the samples within each tier.
  std::array<Reading, 3> seen_within;
  Approach lowest;
  Approach highest;
  /// Whether it has changed along some line.
  bool follows_values = false;
  /// Whether moving one element after another was still bringing it nearer when the search stopped.
  bool is_still_closing = false;
};

/// Whether `after` is further than `before` in `direction`, by more than rounding.
bool gains(const Meeting& after, const Meeting& before, int direction);

/// Searches for values on both sides of every edge, at the sizes that it is given, and keeps what it finds as leads.
class EdgeSearch {
 public:
  EdgeSearch(const RuleProblem& problem, const TrialOp& trial_op)
      : problem_(problem), trial_op_(trial_op), watch_(problem, trial_op) {}

  EdgeWatch& watch() { return watch_; }
  const std::vector<Site>& sites() const { return watch_.sites(); }
  const std::vector<SiteRecord>& records() const { return records_; }
  /// Whether the site has an answer that must be seen, and was not.
  bool lacks_answer(size_t site) const;
  /// For such a site, the way that its margin has to go; 0 if it has been on both sides, but never on the edge.
  int direction_to_go(size_t site) const;
  /// The sizes, each with its leads.
  SizeCases take_steered() { return std::move(steered_); }

  /// Tries ever more lines, until each edge is solved.
  void explore(const std::shared_ptr<const SizeCase>& size_case);
  /// Solves again, at another size, on the lines that have given leads and on that of `also`.
  void revisit(const std::shared_ptr<const SizeCase>& size_case, const Lead* also = nullptr);

 private:
  /// The work at one size.
  struct Visit {
    std::shared_ptr<const SizeCase> size_case;
    Leads leads;
    /// By site: what the leads show, and whether one of them is at the edge.
    Readings shown;
    std::vector<bool> is_solved;
    /// If not empty, the only sites that are solved.
    std::vector<bool> is_wanted;
  };

  void search_line(Visit& visit, const LinePtr& line, bool keeps_every_root);
  void solve_all(Visit& visit, LineScan& scan, bool keeps_every_root);
  void keep(Visit& visit, LineScan& scan, double t);
  void note(const Visit& visit, const LineScan& scan);
  void chain(Visit& visit);
  void descend(Visit& visit, size_t site);
  void finish(Visit visit);
  bool is_done(const Visit& visit) const;
  bool needs_more_values(const Visit& visit) const;
  bool lacks_any_answer() const;

  const RuleProblem& problem_;
  const TrialOp& trial_op_;
  EdgeWatch watch_;
  std::vector<SiteRecord> records_;
  std::shared_ptr<const Point> usual_;
  /// Those of the size that was explored.
  std::vector<Lead> first_leads_;
  /// What the leads show at the sizes where every edge was solved.
  Readings small_sizes_showed_;
  SizeCases steered_;
};

}  // namespace shardsim::internal::rules
