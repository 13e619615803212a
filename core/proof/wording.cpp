#include "core/proof/wording.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.hpp"

namespace shardsim::internal::proof {
namespace {

/// A longer derivation has its like steps put together.
constexpr size_t most_single_steps = 9;
constexpr std::string_view repeats_the_call = "Every input is R, so each rank repeats one device's call.";

bool is_replicated(const Standing& standing) { return standing.relation.is_exact_copy() && !standing.sharing; }

std::string word_equal_pieces(const Placement& placement) {
  return fmt::format("R is also {}, as equal pieces have that value", to_string(placement));
}

}  // namespace

std::string Wording::reason(int equation, std::string_view pattern, int index, const Standing& standing) const {
  const std::string letter(1, formula::Spelling::letter(std::max(index, 0)));
  return replaced(replaced(replaced(pattern, "{f}", spelling_.verb(equation)), "{i}", letter), "{s}",
                  describe(standing, formula_));
}

/// The equations that an output comes from. If there are many, only those that read something other than replicas.
std::vector<int> Wording::worth_showing(const std::vector<Standing>& standings) const {
  std::vector<bool> is_needed(standings.size());
  for (const int output : formula_.outputs) is_needed[output] = true;
  std::vector<int> all;
  std::vector<int> news;
  for (int id = static_cast<int>(standings.size()) - 1; id >= 0; --id) {
    const formula::Equation& equation = formula_.equations[id];
    if (!is_needed[id] || equation.reads.empty()) continue;
    bool is_news = !is_replicated(standings[id]);
    for (const formula::Read& read : equation.reads) {
      if (standings[read.source].relation.kind != Relation::Kind::Unknown) is_needed[read.source] = true;
      is_news = is_news || !is_replicated(standings[read.source]);
    }
    all.push_back(id);
    if (is_news) news.push_back(id);
  }
  std::vector<int>& shown = news.empty() || all.size() > most_single_steps ? news : all;
  std::ranges::reverse(shown);
  return shown;
}

std::vector<std::string> Wording::lines(const Rule& rule, size_t mesh_dim,
                                        const std::vector<Standing>& standings) const {
  std::vector<std::string> given;
  for (int id = 0; id < std::ssize(rule.inputs); ++id) {
    const Placement& placement = rule.inputs[id][mesh_dim];
    if (!placement.is_replicate()) given.push_back(fmt::format("{} is {}", spelling_.name(id), to_string(placement)));
  }
  std::vector<std::string> lines{given.empty()
                                     ? std::string(repeats_the_call)
                                     : fmt::format("{}. What no line names is R.", fmt::join(given, " and "))};
  const std::vector<int> shown = worth_showing(standings);
  for (size_t first = 0, end = 0; first < shown.size(); first = end) {
    const Standing& standing = standings[shown[first]];
    const auto is_alike = [&](const Standing& other) {
      return other.relation == standing.relation && other.sharing.has_value() == standing.sharing.has_value();
    };
    std::vector<std::string> verbs;
    for (;
         end < shown.size() && (end == first || (shown.size() > most_single_steps && is_alike(standings[shown[end]])));
         ++end) {
      const std::string verb = spelling_.verb(shown[end]);
      if (end > first && std::ranges::count(verbs, verb) == 0) verbs.push_back(verb);
    }
    const std::string why = *standing.reason == '\0' ? "every rank has all that it reads" : standing.reason;
    lines.push_back(fmt::format("{} is {}: {}.", spelling_.line(shown[first]), describe(standing, formula_),
                                reason(shown[first], why, standing.index, standing)));
    if (verbs.empty()) continue;
    const int last = shown[end - 1];
    lines.push_back(fmt::format("The steps up to {} ({}) {}, so it is {}.", spelling_.name(last),
                                fmt::join(verbs, ", "),
                                standing.sharing ? "read the sharded index only as a plain one" : "each keep that",
                                describe(standings[last], formula_)));
  }
  for (size_t i = 0; i < rule.outputs.size(); ++i) {
    const Placement& placement = rule.outputs[i][mesh_dim];
    const Standing& standing = standings[formula_.outputs[i]];
    const std::string derived = describe(standing, formula_);
    if (derived == to_string(placement) || !placement.is_partial()) continue;
    lines.push_back(is_replicated(standing) && placement.keeps_equal_pieces()
                        ? word_equal_pieces(placement) + "."
                        : fmt::format("With the values that {} can have, {} is also {}.",
                                      spelling_.name(formula_.outputs[i]), derived, to_string(placement)));
  }
  return lines;
}

std::string Wording::steps(const Rule& rule, const std::vector<std::vector<Standing>>& standings) const {
  if (standings.size() == 1) return fmt::format("{}\n", fmt::join(lines(rule, 0, standings[0]), "\n"));
  std::string text;
  for (size_t mesh_dim = 0; mesh_dim < standings.size(); ++mesh_dim) {
    text +=
        fmt::format("Along mesh dimension {}{}:\n  {}\n", mesh_dim, mesh_dim == 0 ? "" : ", within each rank's part",
                    fmt::join(lines(rule, mesh_dim, standings[mesh_dim]), "\n  "));
  }
  return text;
}

std::string Wording::obstacle(const Obstacle& obstacle, const std::vector<Standing>& standings) const {
  const formula::Equation& equation = formula_.equations[obstacle.equation];
  std::vector<std::string> given;
  for (const formula::Read& read : equation.reads) {
    const std::string fact =
        fmt::format("{} is {}", spelling_.name(read.source), describe(standings[read.source], formula_));
    if (!is_replicated(standings[read.source]) && std::ranges::count(given, fact) == 0) given.push_back(fact);
  }
  for (const auto& [size, is_one] : formula_.assumed()) {
    if (is_one) given.push_back(size + " is 1");
  }
  const std::string& place = formula_.places[equation.place];
  return fmt::format("{}in {}{}{}, {}", place.empty() ? "" : place + ": ", spelling_.line(obstacle.equation),
                     given.empty() ? "" : ", where ", fmt::join(given, " and "),
                     reason(obstacle.equation, obstacle.reason, obstacle.index, standings[obstacle.equation]));
}

bool is_trivial(const Rule& rule) {
  const auto all_are = [](const std::vector<Placements>& tensors, const auto& test) {
    return std::ranges::all_of(tensors, [&](const Placements& tensor) { return std::ranges::all_of(tensor, test); });
  };
  return all_are(rule.inputs, &Placement::is_replicate) && all_are(rule.outputs, [](const Placement& placement) {
           return placement.is_replicate() || placement.keeps_equal_pieces();
         });
}

std::string word_trivial_proof(const Rule& rule) {
  std::string text = std::string(repeats_the_call) + "\n";
  for (const Placements& output : rule.outputs) {
    for (const Placement& placement : output) {
      if (placement.is_partial()) text += word_equal_pieces(placement) + ".\n";
    }
  }
  return text + word_scope(Condition::Always);
}

std::string word_scope(Condition condition) {
  constexpr std::array<std::string_view, 3> shards{"", " that leave no shard empty", " that give even shards"};
  return fmt::format(
      "This covers all sizes and rank counts{}, and all finite values that give one device no NaN or pole: real "
      "numbers, not rounding.",
      shards[static_cast<size_t>(condition)]);
}

}  // namespace shardsim::internal::proof
