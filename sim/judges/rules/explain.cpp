#include "sim/judges/rules/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace shardsim::internal::rules {
namespace {

constexpr int64_t most_elements_shown = 24;
constexpr int most_ranks_shown = 8;

std::string show(const Scalar& value) {
  if (std::isnan(value.real())) return "nan";
  return value.dtype() == DType::Float64 ? fmt::format("{:.12g}", value.real() + 0.0) : to_string(value);
}

std::string show_from(const Tensor& tensor, int dim, int64_t& next) {
  if (dim == tensor.ndim()) return show(tensor.at(next++));
  std::vector<std::string> items(tensor.shape()[dim]);
  for (std::string& item : items) item = show_from(tensor, dim + 1, next);
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string show(const Tensor& tensor) {
  const bool hides_shape = tensor.numel() == 0 && tensor.ndim() > 1;
  if (hides_shape || tensor.numel() > most_elements_shown) return fmt::format("<shape {}>", to_string(tensor.shape()));
  int64_t next = 0;
  return show_from(tensor, 0, next);
}

std::string show(const Tensors& tensors) {
  std::vector<std::string> shown;
  for (const Tensor& tensor : tensors) shown.push_back(show(tensor));
  return fmt::format("{}", fmt::join(shown, ", "));
}

std::string show_ranks(const Counterexample& example) {
  std::vector<std::pair<int, std::string>> calls;
  size_t width = 0;
  const int ranks = example.size_case->ranks();
  for (int rank = 0; rank < ranks; ++rank) {
    if (rank >= most_ranks_shown && rank != example.discrepancy.rank) continue;
    Tensors operands;
    for (const Placed& input : example.placed_inputs) operands.push_back(held_by(input, rank));
    width = std::max(width, calls.emplace_back(rank, show(operands)).second.size());
  }
  std::string text;
  for (const auto& [rank, operands] : calls) {
    if (rank < std::ssize(example.local_outputs)) {
      text += fmt::format("  rank {}  {:{}} -> {}\n", rank, operands, width, show(example.local_outputs[rank]));
    } else if (rank == example.discrepancy.rank) {
      text += fmt::format("  rank {}  {:{}} -> refused\n", rank, operands, width);
    } else {
      text += fmt::format("  rank {}  {}\n", rank, operands);
    }
  }
  if (ranks > std::ssize(calls)) text += fmt::format("  and {} more ranks\n", ranks - std::ssize(calls));
  return text;
}

std::string_view noun_for(Reduction reduction) {
  if (reduction == Reduction::Avg) return "average";
  if (reduction == Reduction::Max) return "maximum";
  if (reduction == Reduction::Min) return "minimum";
  return name_of(reduction == Reduction::Masked ? Reduction::Sum : reduction);
}

std::string describe_discrepancy(const Counterexample& example) {
  const Discrepancy& discrepancy = example.discrepancy;
  const Tensor& whole = example.outputs[example.output];
  const Placements& placements = example.rule.outputs[example.output];
  const ElementLayout layout(example.size_case->mesh, whole.shape(), placements);
  const std::string placed = placements.size() == 1 ? to_string(placements.front()) : to_string(placements);
  const std::string output = example.outputs.size() == 1 ? "" : fmt::format("in output {}, ", example.output);
  switch (discrepancy.kind) {
    case Discrepancy::Kind::Refused:
      return fmt::format("rank {} is refused: {}; one device gives {}", discrepancy.rank, example.refusal,
                         show(example.outputs));
    case Discrepancy::Kind::OutputCount:
      return fmt::format("rank {} gives {} outputs; one device gives {}", discrepancy.rank,
                         example.local_outputs[discrepancy.rank].size(), example.outputs.size());
    case Discrepancy::Kind::NoDimension:
      return fmt::format("{}one device gives shape {}, which has no dimension for {}", output, to_string(whole.shape()),
                         placed);
    case Discrepancy::Kind::Shape:
      return fmt::format("{}rank {} gives shape {}; one device gives {}, of which {} leaves it {}", output,
                         discrepancy.rank, to_string(example.local_outputs[discrepancy.rank][example.output].shape()),
                         to_string(whole.shape()), placed, to_string(layout.parts()[discrepancy.rank].shape));
    case Discrepancy::Kind::Replica:
    case Discrepancy::Kind::Value:
      break;
  }
  const std::string place =
      output +
      (whole.numel() == 1 ? "" : fmt::format("at {}, ", to_string(unravel(discrepancy.element, whole.shape()))));
  if (discrepancy.kind == Discrepancy::Kind::Replica) {
    return fmt::format("{}rank {} gives {}, but its replica on rank {} gives {}", place, discrepancy.rank,
                       show(discrepancy.got), layout.parts()[discrepancy.rank].replica, show(discrepancy.wanted));
  }
  const std::string found = layout.is_partial() ? fmt::format("their {} is", noun_for(layout.partial().reduction))
                                                : fmt::format("rank {} gives", discrepancy.rank);
  return fmt::format("{}{} {}; one device gives {}", place, found, show(discrepancy.got), show(discrepancy.wanted));
}

}  // namespace

std::string explain(const Counterexample& example) {
  const Dims& mesh = example.size_case->mesh;
  return fmt::format("{} ranks, {} {}\n{}{}", fmt::join(mesh, " x "), example.inputs.size() == 1 ? "input" : "inputs",
                     show(example.inputs), show_ranks(example), describe_discrepancy(example));
}

}  // namespace shardsim::internal::rules
