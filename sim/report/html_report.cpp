// The page is drawn by its own script, from data in it, so that only what is looked at is ever laid out.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "core/base/text.hpp"
#include "embedded/page_script.hpp"
#include "embedded/page_style.hpp"
#include "sim/input/json/writer.hpp"
#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"
#include "sim/report/pictures/block_map.hpp"

namespace shardsim::internal {
namespace {

std::string text(std::string_view words) { return json_quote(printable_lines(words, "")); }
std::string numbers(const std::vector<int>& values) { return fmt::format("[{}]", fmt::join(values, ",")); }
std::string place(const SourceLine& source) { return text(fmt::format("{}:{}", source.file, source.line)); }

class PageData {
 public:
  std::string of(const Report& report) {
    const std::string scenarios = of(report.scenarios);
    return json_object({{"backend", text(report.backend)},
                        {"seed", text(fmt::to_string(report.seed))},
                        {"errors", of(report.errors)},
                        {"scenarios", scenarios},
                        {"maps", json_array(maps_)}});
  }

 private:
  template <class Item>
  std::string of(const std::vector<Item>& items) {
    std::vector<std::string> parts;
    parts.reserve(items.size());
    for (const Item& item : items) parts.push_back(of(item));
    return json_array(parts);
  }

  static std::string of(const std::string& words) { return text(words); }

  static std::string of(const Failure& failure) {
    return json_object(
        {{"kind", text(failure.kind)}, {"message", text(failure.message)}, {"place", place(failure.source)}});
  }

  static std::string of(const Warning& warning) {
    return json_object({{"kind", text(warning.kind)}, {"message", text(warning.message)}});
  }

  std::string of(const RuleVerdict& verdict) {
    return json_object({{"entry", fmt::to_string(verdict.entry)},
                        {"call", text(verdict.call)},
                        {"rule", text(verdict.rule)},
                        {"verdict", text(verdict.verdict)},
                        {"trials", fmt::to_string(verdict.trials)},
                        {"isBlamed", fmt::to_string(verdict.is_blamed)},
                        {"brokenBy", of(verdict.broken_by)},
                        {"explanation", text(verdict.explanation)},
                        {"counterexample", json_quote(verdict.counterexample)}});
  }

  static std::string of(const BlockMap::Block& block) {
    return json_array({text(block.label), text(block.holders), fmt::to_string(block.first_rank)});
  }

  /// Its index in "maps", where each is written once.
  std::string of(const std::shared_ptr<const BlockMap>& map) {
    const auto [entry, is_new] = map_numbers_.try_emplace(map.get(), maps_.size());
    if (is_new) {
      maps_.push_back(json_object({{"title", text(map->title)},
                                   {"rows", of(map->rows)},
                                   {"columns", of(map->columns)},
                                   {"blocks", of(map->blocks)},
                                   {"notes", of(map->notes)}}));
    }
    return fmt::to_string(entry->second);
  }

  std::string of(const Frame& frame) { return json_object({{"step", text(frame.step)}, {"map", of(frame.blocks)}}); }

  std::string of(const MoveResult& move) {
    return json_object({{"tensor", text(move.tensor)},
                        {"from", of(move.from)},
                        {"to", of(move.to)},
                        {"bytes", fmt::to_string(move.bytes)},
                        {"lowerBound", move.lower_bound ? fmt::to_string(*move.lower_bound) : "null"},
                        {"complaint", text(move.complaint)},
                        {"frames", of(move.frames)}});
  }

  std::string of(const TensorPicture& tensor) {
    return json_object({{"name", text(tensor.name)},
                        {"description", text(tensor.description)},
                        {"line", fmt::to_string(tensor.line)},
                        {"map", of(tensor.blocks)}});
  }

  static std::string of(const Timeline::Call& call) {
    return json_array({text(call.kind), text(call.with), text(call.subject), text(call.description)});
  }

  static std::string of(const Timeline::Lane& lane) {
    return json_object({{"name", text(describe_ranks(lane.ranks))},
                        {"ranks", numbers(lane.ranks)},
                        {"calls", numbers(lane.calls)},
                        {"first", fmt::to_string(lane.first)},
                        {"count", fmt::to_string(lane.count)},
                        {"mark", text(lane.mark)},
                        {"markedCall", fmt::to_string(lane.marked_call)},
                        {"awaited", fmt::to_string(lane.awaited)}});
  }

  static std::string of(const Traffic& traffic) {
    return json_object({{"name", text(traffic.collective + " over " + traffic.mesh_dim)},
                        {"calls", fmt::to_string(traffic.calls)},
                        {"bytes", fmt::format("{:.0f}", traffic.bytes)},
                        {"seconds", traffic.estimated_seconds ? json_scalar(*traffic.estimated_seconds) : "null"}});
  }

  std::string of(const RankMemory& memory) {
    return json_object({{"name", text(describe_ranks(memory.ranks))},
                        {"ranks", numbers(memory.ranks)},
                        {"peak", fmt::format("{:.0f}", memory.peak_bytes)},
                        {"parameters", fmt::format("{:.0f}", memory.parameter_bytes)},
                        {"traffic", of(memory.traffic)}});
  }

  std::string of(const ScenarioResult& result) {
    std::vector<MoveResult> drawn;
    std::ranges::copy_if(result.moves, std::back_inserter(drawn),
                         [](const auto& move) { return !move.frames.empty(); });
    return json_object({{"name", text(result.name)},
                        {"place", place(result.source)},
                        {"checked", text(describe_checked(result, {}))},
                        {"notRun", fmt::to_string(result.checks_not_run)},
                        {"failures", of(result.failures)},
                        {"expectedFailures", of(result.expected_failures)},
                        {"warnings", of(result.warnings)},
                        {"rules", of(result.rules)},
                        {"moves", of(drawn)},
                        {"movesLeftOut", fmt::to_string(result.moves.size() - drawn.size())},
                        {"tensors", of(result.tensors)},
                        {"calls", of(result.timeline.calls)},
                        {"lanes", of(result.timeline.lanes)},
                        {"lanesLeftOut", fmt::to_string(result.timeline.lanes_left_out)},
                        {"memory", of(result.memory)}});
  }

  std::vector<std::string> maps_;
  std::map<const BlockMap*, size_t> map_numbers_;
};

/// JSON in which nothing can close the script element that holds it.
std::string without_tags(std::string_view json) {
  std::string safe;
  safe.reserve(json.size());
  for (const char letter : json) {
    if (letter == '<') {
      safe += "\\u003c";
    } else {
      safe += letter;
    }
  }
  return safe;
}

}  // namespace

std::string html_report(const Report& report) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>shardsim report</title>
<style>{}</style>
<body>
<noscript><p>The pictures need JavaScript.</p><pre>{}</pre></noscript>
<script type="application/json" id="data">{}</script>
<script>'use strict';
{}</script>
</html>
)",
                     embedded::page_style, xml_escaped(text_summary(report, {})), without_tags(PageData().of(report)),
                     embedded::page_script);
}

}  // namespace shardsim::internal
