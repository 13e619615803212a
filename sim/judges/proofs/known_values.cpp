#include "sim/judges/proofs/known_values.hpp"

#include "core/ops/derived_rules.hpp"

namespace shardsim::internal {
namespace {

/// Whether a move along one mesh dimension leaves each piece with numbers that some piece had before.
bool keeps_pieces(const Placement& from, const Placement& to) {
  if (from.is_partial() || !to.is_partial()) return from == to || !from.is_partial();
  return from.is_replicate() && to.keeps_equal_pieces();
}

bool bounds_pieces(const KnownValues::Bounds& bounds, const Value& value) {
  return bounds.holds_of_pieces || value->spec().layout().pending().empty();
}

}  // namespace

void KnownValues::loaded(const Value& value, const Fill& fill) {
  if (facts_of(value->dtype()).category != Category::Integer) return;
  if (const auto* const range = std::get_if<fill::Range>(&fill)) {
    bounds_[value] = {static_cast<double>(range->low), static_cast<double>(range->high - 1)};
  } else if (const auto* const arange = std::get_if<fill::Arange>(&fill); arange != nullptr && arange->first == 0) {
    bounds_[value] = {0, static_cast<double>(std::max<int64_t>(product(value->spec().shape()) - 1, 1))};
  } else if (const auto* const data = std::get_if<Tensor>(&fill); data != nullptr && data->numel() > 0) {
    Bounds& bounds = bounds_[value] = {HUGE_VAL, -HUGE_VAL};
    for (int64_t i = 0; i < data->numel(); ++i) {
      bounds = {std::min(bounds.low, data->at(i).real()), std::max(bounds.high, data->at(i).real())};
    }
  }
}

void KnownValues::computed(const Recorded& call, bool rule_was_forced) {
  const auto kept = std::make_shared<const Call>(Call{call, rule_was_forced || !call.op->decompose});
  for (const Value& output : call.outputs) calls_.emplace(output, kept);
}

KnownValues::Bounds KnownValues::of(const Value& value, int depth) {
  constexpr int most_depth = 24;
  if (const auto known = bounds_.find(value); known != bounds_.end()) return known->second;
  if (depth > most_depth) return {};
  Bounds bounds;
  if (const auto source = sources_.find(value); source != sources_.end()) {
    bounds = of(source->second, depth + 1);
    bounds.holds_of_pieces =
        bounds_pieces(bounds, source->second) &&
        std::ranges::equal(source->second->spec().placements(), value->spec().placements(), keeps_pieces);
  } else if (const auto call = calls_.find(value); call != calls_.end() && call->second->recorded.op->formula) {
    bounds = of_result(value, *call->second, depth);
  }
  return bounds_[value] = bounds;
}

KnownValues::Bounds KnownValues::of_result(const Value& value, const Call& call, int depth) {
  const Recorded& recorded = call.recorded;
  const auto outlines = [](const Values& values) {
    Tensors tensors;
    for (const Value& one : values) tensors.push_back(Tensor::abstract(one->spec().shape(), one->dtype()));
    return tensors;
  };
  formula::Formula formula;
  try {
    write_formula(formula, *recorded.op, {outlines(recorded.inputs), outlines(recorded.outputs), recorded.args});
  } catch (const std::runtime_error&) {
    return {};
  }
  std::vector<proof::ElementBounds> wholes;
  std::vector<proof::ElementBounds> pieces;
  for (const Value& input : recorded.inputs) {
    const Bounds known = of(input, depth + 1);
    wholes.push_back({known.low, known.high});
    pieces.push_back(bounds_pieces(known, input) ? wholes.back() : proof::ElementBounds{});
  }
  const int output = formula.outputs[std::ranges::find(recorded.outputs, value) - recorded.outputs.begin()];
  const proof::ElementBounds whole = proof::bounds_of(formula, wholes, true).elements[output];
  const proof::ElementBounds piece = proof::bounds_of(formula, pieces, true).elements[output];
  return {whole.low, whole.high, call.ran_as_written && piece.low >= whole.low && piece.high <= whole.high};
}

}  // namespace shardsim::internal
