#include "sim/judges/training/gradient_causes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/text.hpp"

namespace shardsim::internal::training {
namespace {

using Groups = std::vector<std::vector<int>>;

/// Loose: it only picks the explanation of a failure that is already certain.
constexpr double slack = 1e-3;

bool is_near(double a, double b) { return std::abs(a - b) <= slack * std::abs(b); }

std::optional<double> multiple_of(const Numbers& got, const Numbers& wanted) {
  const double factor = best_factor(got, wanted);
  return distance(got, wanted, factor) < slack * norm(got) ? std::optional(factor) : std::nullopt;
}

Numbers zeros_like(const Gradient& gradient) { return Numbers(gradient.wanted.size()); }

bool is_multiple(const Gradient& gradient, double factor) {
  const Numbers farthest = farthest_of(gradient.pieces, gradient.wanted, factor, zeros_like(gradient));
  return distance(farthest, gradient.wanted, factor) <=
         std::abs(factor) * std::max(gradient.allowed, slack * gradient.size);
}

std::optional<double> own_factor(const Gradient& gradient) {
  const double factor = best_factor(first_of(gradient.pieces, zeros_like(gradient)), gradient.wanted);
  // Any error in a single number is a factor, so only a whole one says anything.
  const double ratio = std::max(factor, 1 / factor);
  if (gradient.wanted.size() == 1 && !is_near(ratio, std::round(ratio))) return std::nullopt;
  return gradient.allowed < 0.1 * gradient.size && factor != 0 && is_multiple(gradient, factor) ? std::optional(factor)
                                                                                                : std::nullopt;
}

/// Clipping spreads one gradient's error to all. The gradients nearest to the loss are the likeliest to have no other.
double common_factor(const std::vector<Gradient>& gradients) {
  std::vector<double> factors;
  for (const Gradient& gradient : gradients) {
    if (const std::optional<double> factor = own_factor(gradient)) factors.push_back(*factor);
  }
  if (std::ranges::any_of(gradients, [](const Gradient& one) { return !one.is_noise && !one.departs(); })) return 1;
  for (const double factor : factors) {
    if (std::ranges::count_if(factors, [&](double other) { return is_near(other, factor); }) > 1) return factor;
  }
  return 1;
}

/// By factor, the ranks all of whose gradients are off by it; nothing if some rank's are off in another way.
std::map<double, std::vector<int>> factors_of_ranks(const std::vector<Gradient>& gradients) {
  std::map<int, std::vector<double>> by_rank;
  for (const Gradient& gradient : gradients) {
    if (gradient.is_noise) continue;
    if (gradient.pieces.empty()) return {};
    for (const Piece& piece : gradient.pieces) {
      const auto [got, wanted] = side_by_side(piece, gradient.wanted);
      if (norm(got) + norm(wanted) <= slack * gradient.size) continue;
      const std::optional<double> factor = multiple_of(got, wanted);
      std::vector<double>& factors = by_rank[piece.rank];
      if (!factor || (!factors.empty() && !is_near(*factor, factors[0]))) return {};
      factors.push_back(*factor);
    }
  }
  std::map<double, std::vector<int>> ranks;
  for (const auto& [rank, factors] : by_rank) {
    const double own = factors[0];
    const auto known = std::ranges::find_if(ranks, [&](const auto& entry) { return is_near(own, entry.first); });
    ranks[known != ranks.end() ? known->first : own].push_back(rank);
  }
  return ranks;
}

/// One rank for each value that is held of the first piece's elements.
std::vector<int> unlike_holders(const Pieces& pieces) {
  std::vector<int> ranks;
  std::set<uint64_t> seen;
  for (const Piece& piece : pieces) {
    if (*piece.location == *pieces[0].location && seen.insert(digest(piece.values)).second) ranks.push_back(piece.rank);
  }
  return ranks;
}

std::string describe_replicas(const Gradient& gradient, double common) {
  const std::vector<int> pair =
      unequal_replicas(gradient.pieces, std::ssize(gradient.wanted), slack * gradient.size * std::abs(common));
  if (pair.empty() || pair[0] == pair[1]) return "";
  const std::vector<int> unlike = unlike_holders(gradient.pieces);
  const std::string ranks = describe_ranks(unlike.size() > 1 ? unlike : pair);
  const std::optional<double> mean = multiple_of(mean_of(gradient.pieces, zeros_like(gradient)), gradient.wanted);
  const double terms = mean ? common / *mean : 0;
  if (terms > 0.5 && is_near(terms, std::round(terms))) {
    return fmt::format("\n{} differ, and their {} is the one-process gradient: an all-reduce over them is missing",
                       ranks, is_near(terms, 1) ? "average" : "sum");
  }
  return fmt::format("\n{} should have equal gradients, and do not{}", ranks,
                     mean ? "; their sum is a multiple of the right one, so an all-reduce over them is missing" : "");
}

std::string describe_one(const Gradient& gradient, const std::string& name, double common, const Groups& groups) {
  if (gradient.pieces.empty()) return fmt::format("no rank's optimiser has a gradient for {}", name);
  if (gradient.size <= gradient.allowed)
    return fmt::format("{} has a gradient on the ranks, and none in one process", name);
  std::vector<int> wrong;
  for (const Piece& piece : gradient.pieces) {
    const auto [got, wanted] = side_by_side(piece, gradient.wanted);
    if (distance(got, wanted, common) >
        std::abs(common) * gradient.allowed / static_cast<double>(gradient.pieces.size()))
      wrong.push_back(piece.rank);
  }
  if (wrong.empty()) return fmt::format("no rank's optimiser has a gradient for a part of {}", name);
  std::ranges::sort(wrong);
  wrong.erase(std::ranges::unique(wrong).begin(), wrong.end());
  const std::string start = fmt::format("the gradient of {} on {} is", name, describe_ranks(wrong));
  if (const std::optional<double> factor = own_factor(gradient))
    return fmt::format("{} {}", start, describe_factor(*factor / common, groups, wrong[0]));
  const Numbers farthest = farthest_of(gradient.pieces, gradient.wanted, common, zeros_like(gradient));
  const double error = distance(farthest, gradient.wanted, common) / std::abs(common) / gradient.size;
  if (std::isinf(error)) return start + " not finite where that of one process is, or the other way round";
  if (norm(farthest) == 0) return start + " zero\nsomething on the way to it is detached";
  return fmt::format("{} off by {:.2g}{}\nrounding explains {:.1g}", start, error, describe_replicas(gradient, common),
                     gradient.allowed / gradient.size);
}

}  // namespace

std::string describe_factor(double factor, const Groups& groups, int rank) {
  const bool is_large = std::abs(factor) > 1;
  const double ratio = is_large ? factor : 1 / factor;
  const std::string text =
      fmt::format("{:.{}g} times too {}", ratio, is_near(ratio, 1) ? 7 : 5, is_large ? "large" : "small");
  std::set<std::string> names;
  for (const std::vector<int>& group : groups) {
    if (group.size() > 1 && is_near(ratio, static_cast<double>(group.size())) && std::ranges::count(group, rank) > 0)
      names.insert(describe_ranks(group));
  }
  if (!names.empty()) {
    return fmt::format("{}\nthat is the size of the group of {}: {}", text, fmt::join(names, " or "),
                       is_large
                           ? "a sum over it is not divided, or is taken twice"
                           : "the loss or the gradient is divided by it once too often, or a summed loss is averaged");
  }
  return text +
         (ratio > 1.5 && is_near(ratio, std::round(ratio))
              ? "\na count, such as that of the micro-batches or the tokens, is divided by once too often or too seldom"
              : "\nthe loss is divided by another count, or the gradients are clipped by another norm");
}

Failure explain_gradients(const std::vector<Gradient>& gradients, const ReferenceModel& model,
                          const SourceLine& backward, const Groups& groups) {
  const auto name_of = [&](const Gradient& gradient) { return model[gradient.target].name(); };
  const std::map<double, std::vector<int>> factors = factors_of_ranks(gradients);
  const auto first = std::ranges::find_if(gradients, &Gradient::departs);
  if (!factors.empty() && !(factors.size() == 1 && is_near(factors.begin()->first, 1))) {
    const std::string all = gradients.size() == 1 ? fmt::format("the gradient of {} is", name_of(*first))
                                                  : fmt::format("every gradient, from {} back to {}, is",
                                                                name_of(gradients.front()), name_of(gradients.back()));
    std::vector<std::string> parts;
    parts.reserve(factors.size());
    for (const auto& [factor, ranks] : factors)
      parts.push_back(fmt::format("{:.5g} on {}", factor, describe_ranks(ranks)));
    const auto& [factor, ranks] = *factors.begin();
    return {FailureKind::GradientMismatch, name_of(*first),
            factors.size() == 1
                ? fmt::format("{} {}", all, describe_factor(factor, groups, ranks[0]))
                : fmt::format("{} off by a factor: {}\neach rank scales them in its own way, as when it "
                              "clips by the norm of its own part",
                              all, some_of(parts)),
            backward};
  }

  double common = common_factor(gradients);
  const auto departs_further = [&](const Gradient& one) { return one.departs() && !is_multiple(one, common); };
  if (common != 1 && std::ranges::none_of(gradients, departs_further)) common = 1;
  // Clipping passes a trace of a large error on to all the others.
  const auto is_gross = [](const Gradient& one) { return one.departs() && one.error > 10 * slack * one.size; };
  const double trace = std::ranges::any_of(gradients, is_gross) ? slack : 0;
  std::vector<const Gradient*> wrong;
  double rest_error = 0;
  for (const Gradient& gradient : gradients) {
    if (common == 1 ? gradient.departs() && gradient.error > trace * gradient.size : departs_further(gradient)) {
      wrong.push_back(&gradient);
    } else if (!gradient.is_noise) {
      rest_error = std::max(rest_error, gradient.error / gradient.size);
    }
  }
  const Gradient& blamed = *wrong[0];
  std::string message = describe_one(blamed, name_of(blamed), common, groups);
  std::vector<std::string> later;
  for (const Gradient* gradient : std::span(wrong).subspan(1)) later.push_back(name_of(*gradient));
  if (!later.empty()) message += "\nit is the first that departs in the backward pass; so do " + some_of(later);
  const size_t rest = gradients.size() - wrong.size();
  if (rest > 0) {
    message += rest == 1 ? "\nthe other agrees" : fmt::format("\nthe other {} agree", rest);
    message += common == 1 ? fmt::format(" within {:.1g}", rest_error)
                           : fmt::format(" but for a factor of {:.5g}, as clipping would give", common);
  }
  if (rest == 0 && wrong.size() > 1) {
    message +=
        fmt::format("\nall depart, so look at the loss, how it is normalised, and how gradients are reduced ({}:{})",
                    backward.file.substr(backward.file.rfind('/') + 1), backward.line);
  }
  return {FailureKind::GradientMismatch, name_of(blamed), std::move(message), model[blamed.target].source};
}

}  // namespace shardsim::internal::training
