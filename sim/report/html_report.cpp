// The page is drawn by its own script, from data in it, so that only what is looked at is ever laid out.
#include <fmt/format.h>

#include <map>

#include "core/base/text.hpp"
#include "embedded/page_script.hpp"
#include "embedded/page_style.hpp"
#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"
#include "sim/report/json_parts.hpp"
#include "sim/report/pictures/frames.hpp"

namespace shardsim::internal {
namespace {

class PageData {
 public:
  Json of(const Report& report) {
    Json scenarios = of(report.scenarios);
    return {{"backend", text(report.backend)},
            {"seed", fmt::to_string(report.seed)},
            {"errors", of(report.errors)},
            {"scenarios", std::move(scenarios)},
            {"maps", std::move(maps_)}};
  }

 private:
  static std::string text(std::string_view words) { return printable_lines(words, ""); }
  static std::string place(const SourceLine& source) { return text(fmt::format("{}:{}", source.file, source.line)); }

  template <class Item>
  Json of(const std::vector<Item>& items) {
    return json_list(items, [this](const Item& item) { return this->of(item); });
  }

  static Json of(const std::string& words) { return text(words); }

  static Json of(const Failure& failure) {
    return {{"kind", name_of(failure.kind)}, {"message", text(failure.message)}, {"place", place(failure.source)}};
  }

  static Json of(const Warning& warning) {
    return {{"kind", name_of(warning.kind)}, {"message", text(warning.message)}, {"place", place(warning.source)}};
  }

  Json of(const RuleVerdict& verdict) {
    return {{"entry", verdict.entry},
            {"call", text(verdict.call)},
            {"rule", text(verdict.rule)},
            {"verdict", verdict.verdict},
            {"trials", verdict.trials},
            {"proof", text(verdict.proof)},
            {"unprovedBecause", text(verdict.unproved_because)},
            {"isBlamed", verdict.is_blamed},
            {"brokenBy", of(verdict.broken_by)},
            {"explanation", text(verdict.explanation)},
            {"counterexample", verdict.counterexample ? counterexample_text(verdict) : ""}};
  }

  static Json of(const BlockMap::Block& block) {
    return Json::array({text(block.label), text(block.holders), block.first_rank});
  }

  /// Its index in "maps", where each is written once.
  Json of(const std::shared_ptr<const BlockMap>& map) {
    const auto [entry, is_new] = map_numbers_.try_emplace(map, maps_.size());
    if (is_new) {
      maps_.push_back({{"title", text(map->title)},
                       {"rows", of(map->rows)},
                       {"columns", of(map->columns)},
                       {"blocks", of(map->blocks)},
                       {"notes", of(map->notes)}});
    }
    return entry->second;
  }

  Json of(const Frame& frame) { return {{"step", text(frame.step)}, {"map", of(frame.blocks)}}; }

  Json of(const MoveResult& move) {
    return {{"tensor", text(describe_move(move.picture->from, move.picture->to))},
            {"changesMesh", !(move.picture->from.mesh() == move.picture->to.mesh())},
            {"from", of(move.from)},
            {"to", of(move.to)},
            {"bytes", move.bytes},
            {"lowerBound", move.lower_bound ? Json(*move.lower_bound) : Json()},
            {"complaint", text(move.picture->complaint)},
            {"frames", of(draw_move(*move.picture, layouts_))}};
  }

  Json of(const TensorPicture& tensor) {
    return {{"name", text(tensor.name)},
            {"description", text(describe_tensor(tensor.spec))},
            {"line", tensor.line},
            {"map", of(layouts_.of(tensor.spec.mesh(), tensor.spec.layout()))}};
  }

  static Json of(const Timeline::Call& call) {
    return Json::array({text(call.kind), text(call.with), text(call.subject), text(call.description)});
  }

  static Json of(const Timeline::Lane& lane) {
    return {{"name", describe_ranks(lane.ranks)},
            {"ranks", lane.ranks},
            {"calls", lane.calls},
            {"first", lane.first},
            {"count", lane.count},
            {"mark", lane.mark},
            {"markedCall", lane.marked_call},
            {"awaited", lane.awaited}};
  }

  static Json of(const Traffic& traffic) {
    return {{"name", text(traffic.collective + " over " + traffic.mesh_dim)},
            {"calls", traffic.calls},
            {"bytes", byte_count(traffic.bytes)},
            {"seconds", traffic.estimated_seconds ? Json(Scalar(*traffic.estimated_seconds)) : Json()}};
  }

  Json of(const RankMemory& memory) {
    return {{"name", describe_ranks(memory.ranks)},    {"ranks", memory.ranks},
            {"peak", byte_count(memory.peak_bytes)},   {"parameters", byte_count(memory.parameter_bytes)},
            {"at_peak", bytes_by_use(memory.at_peak)}, {"traffic", of(memory.traffic)}};
  }

  static Json of(const TreeEntry& entry) {
    return {{"name", text(entry.name)},
            {"type", text(entry.type)},
            {"error", entry.error < 0 ? Json() : Json(fmt::format("{:.1e}", entry.error))},
            {"departs", entry.departs}};
  }

  Json of(const ScenarioResult& result) {
    layouts_ = {};
    std::vector<MoveResult> drawn;
    std::ranges::copy_if(result.moves, std::back_inserter(drawn),
                         [](const auto& move) { return move.picture != nullptr; });
    return {{"name", text(result.name)},
            {"place", place(result.source)},
            {"checked", text(describe_checked(result, {}))},
            {"notRun", result.checks_not_run},
            {"failures", of(result.failures)},
            {"expectedFailures", of(result.expected_failures)},
            {"warnings", of(result.warnings)},
            {"training", describe_training(result, "")},
            {"tree", result.training ? of(result.training->tree) : Json::array()},
            {"rules", of(result.rules)},
            {"moves", of(drawn)},
            {"movesLeftOut", result.moves.size() - drawn.size()},
            {"tensors", of(result.tensors)},
            {"calls", of(result.timeline.calls)},
            {"lanes", of(result.timeline.lanes)},
            {"lanesLeftOut", result.timeline.lanes_left_out},
            {"memory", of(result.memory)}};
  }

  /// Of the current scenario.
  BlockMaps layouts_;
  Json maps_ = Json::array();
  std::map<std::shared_ptr<const BlockMap>, size_t> map_numbers_;
};

/// JSON in which nothing can close the script element that holds it.
std::string script_data(const Report& report) { return replaced(on_one_line(PageData().of(report)), "<", "\\u003c"); }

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
                     embedded::page_style, xml_escaped(text_summary(report, {})), script_data(report),
                     embedded::page_script);
}

}  // namespace shardsim::internal
