#include "sim/judges/rules/line_scan.hpp"

#include <algorithm>

namespace shardsim::internal::rules {
namespace {

/// Products of a few numbers between this and its inverse neither overflow nor vanish.
constexpr double least_t = 0x1p-200;

/// Halves the ratio of two numbers that are far apart, and else the distance.
double halfway(double low, double high, double least) {
  if (high <= 0) return -halfway(-high, -low, least);
  if (low < 0) return 0;
  return high > 4 * std::max(low, least) ? std::sqrt(std::max(low, least) * high) : low + (high - low) / 2;
}

}  // namespace

Tier tier_of(double t) {
  const double exponent = t == 0 ? 0 : std::abs(std::log2(std::abs(t)));
  if (exponent <= 21) return Tier::Near;
  return exponent <= 101 ? Tier::Far : Tier::Farthest;
}

const Readings* LineScan::sample(double t) {
  t = snapped(t) + 0.0;
  if (const auto known = samples_.find(t); known != samples_.end()) return &known->second;
  if (watch_.is_spent()) return nullptr;
  std::optional<Readings> readings = watch_.observe(size_case_, point_on({line_, t}, problem_, size_case_));
  return readings ? &(samples_[t] = *std::move(readings)) : nullptr;
}

void LineScan::sample_near() {
  for (const double t : {0.0, 1.0, 0x1p-6, 0x1p6, 0x1p-20, 0x1p20}) {
    sample(t);
    sample(-t);
  }
}

void LineScan::sample_far() {
  for (const double t : {0x1p12, 0x1p28, 0x1p40, 0x1p-40, 0x1p100, 0x1p-100, 1 / least_t, least_t}) {
    // Integers stop at the end of their range, which a `t` of 2^100 is past already.
    if (line_->is_discrete && t > 0x1p100) continue;
    const double reach = line_->is_discrete ? std::min(t, 0x1p50) : t;
    sample(reach);
    sample(-reach);
  }
}

std::optional<Meeting> LineScan::meeting_at(const Margin& margin, double t) {
  const Readings* const readings = sample(t);
  const Reading reading = readings != nullptr ? reading_at(*readings, margin.site) : Reading{};
  return reading.is_present ? std::optional(reading.furthest(margin.direction)) : std::nullopt;
}

std::vector<double> LineScan::solve(size_t site) {
  // A periodic function has roots without end, and the small ones are as good as any.
  constexpr size_t most_brackets = 4;
  std::vector<double> found;
  for (const int direction : {1, -1}) {
    std::vector<std::pair<double, double>> brackets;
    double last_t = 0;
    std::optional<int> last_side;
    for (const auto& [t, readings] : samples_) {
      const Reading reading = reading_at(readings, site);
      if (!reading.is_present) continue;
      const int side = functors::sign_of(reading.furthest(direction).margin());
      if (last_side && side != *last_side) brackets.emplace_back(last_t, t);
      last_t = t;
      last_side = side;
    }
    std::ranges::stable_sort(brackets, {}, [](const auto& ends) { return std::abs(ends.first + ends.second); });
    brackets.resize(std::min(brackets.size(), most_brackets));
    for (const auto& [low, high] : brackets) refine({site, direction}, low, high, found);
  }
  return found;
}

void LineScan::refine(const Margin& margin, double low, double high, std::vector<double>& found) {
  const std::pair outer{low, high};
  double at_low = meeting_at(margin, low)->margin();
  double at_high = meeting_at(margin, high)->margin();
  // The secant solves scales and shifts at once, and halving bounds the steps for anything else.
  for (bool halves = false; at_low != 0 && at_high != 0; halves = !halves) {
    const double first = line_->is_discrete ? low + 1 : std::nextafter(low, high);
    const double last = line_->is_discrete ? high - 1 : std::nextafter(high, low);
    if (first > last) break;
    if (std::max(std::abs(low), std::abs(high)) <= 4 * least_t) {
      // A jump or a pole at zero.
      found.insert(found.end(), {outer.first, outer.second});
      return;
    }
    const bool is_low_nearer = std::abs(at_low) < std::abs(at_high);
    const double secant = (is_low_nearer ? low - at_low * (high - low) / (at_high - at_low)
                                         : high - at_high * (high - low) / (at_high - at_low));
    const bool can_follow = !halves && std::isfinite(secant) && std::abs(secant) >= least_t;
    const double guess = can_follow ? secant : halfway(low, high, line_->is_discrete ? 1 : least_t);
    const double t = std::clamp(snapped(guess), first, last);
    const std::optional<Meeting> meeting = meeting_at(margin, t);
    if (!meeting) break;
    const bool replaces_low = (meeting->margin() < 0) == (at_low < 0);
    (replaces_low ? low : high) = t;
    (replaces_low ? at_low : at_high) = meeting->margin();
  }
  if (at_low == 0 || at_high == 0) {
    low = high = at_low == 0 ? low : high;
    found.push_back(low);
  }
  step_off(margin, low, outer.first, found);
  step_off(margin, high, outer.second, found);
}

/// Finds a `t` from `root` up to `limit` that is near, but clear of the rounding at the edge.
void LineScan::step_off(const Margin& margin, double root, double limit, std::vector<double>& found) {
  for (const double share : {0x1p-32, 0x1p-20, 0x1p-8}) {
    const bool is_on_edge = meeting_at(margin, root)->margin() == 0;
    const double distance = line_->is_discrete ? static_cast<double>(is_on_edge) : std::abs(root) * share;
    if (distance >= std::abs(limit - root)) break;
    const double t = root + std::copysign(distance, limit - root);
    if (const std::optional<Meeting> meeting = meeting_at(margin, t); meeting && meeting->margin() != 0) {
      return found.push_back(t);
    }
  }
  found.push_back(limit);
}

void LineScan::climb(size_t site, int direction) {
  constexpr int most_steps = 48;
  for (int step = 0; step < most_steps; ++step) {
    std::vector<std::pair<double, Meeting>> seen;
    for (const auto& [t, readings] : samples_) {
      const Reading reading = reading_at(readings, site);
      if (reading.is_present) seen.emplace_back(t, reading.furthest(direction));
    }
    const auto is_lower = [&](const auto& a, const auto& b) { return direction * b.second.rise_over(a.second) > 0; };
    const auto peak = std::ranges::max_element(seen, is_lower);
    if (peak == seen.begin() || peak + 1 == seen.end() || !is_lower(peak[1], *peak)) return;
    if (direction * peak->second.margin() > 0) return;
    const double least = line_->is_discrete ? 1 : least_t;
    const size_t known = samples_.size();
    sample(halfway(peak[-1].first, peak->first, least));
    sample(halfway(peak->first, peak[1].first, least));
    if (samples_.size() == known) return;
  }
}

}  // namespace shardsim::internal::rules
