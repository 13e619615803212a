#include "sim/judges/training/batches.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/base/text.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/training/numbers.hpp"

namespace shardsim::internal::training {
namespace {

/// The one dimension in which the batches' shapes differ, 0 if they do in none, or else -1.
int sample_dim(const Tensors& batches) {
  int found = -1;
  for (const Tensor& batch : batches) {
    if (batch.ndim() != batches[0].ndim() || batch.ndim() == 0) return -1;
    for (int dim = 0; dim < batch.ndim(); ++dim) {
      if (batch.shape()[dim] == batches[0].shape()[dim]) continue;
      if (found >= 0 && found != dim) return -1;
      found = dim;
    }
  }
  return std::max(found, 0);
}

std::vector<uint64_t> row_digests(const Tensors& batches, int dim) {
  std::vector<uint64_t> digests;
  for (const Tensor& batch : batches) {
    for (int64_t row = 0; row < batch.shape()[dim]; ++row)
      digests.push_back(digest(contiguous(narrow(batch, dim, row, 1))));
  }
  return digests;
}

std::string describe_rows(const std::vector<int>& rows) { return replaced(describe_ranks(rows), "rank", "row"); }

}  // namespace

BatchDifference compare_batches(std::span<const TrainingRecord> ranks, const Snapshot& reference, int step) {
  Tensors theirs;
  for (const TrainingRecord& rank : ranks) {
    if (rank.steps() > step) std::ranges::copy(rank.snapshots[step].batches, std::back_inserter(theirs));
  }
  Tensors all = reference.batches;
  all.insert(all.end(), theirs.begin(), theirs.end());
  const int dim = theirs.empty() || reference.batches.empty() ? -1 : sample_dim(all);
  if (dim < 0) return {};

  const std::vector<uint64_t> rows = row_digests(reference.batches, dim);
  std::map<uint64_t, double> wanted;
  std::map<uint64_t, double> given;
  for (const uint64_t row : rows) ++wanted[row];
  for (const uint64_t row : row_digests(theirs, dim)) ++given[row];
  const auto foreign = std::ranges::count_if(given, [&](const auto& row) { return !wanted.contains(row.first); });
  // Ranks that share the model's work all see a sample, so only uneven counts are a fault.
  double usual = HUGE_VAL;
  for (const auto& [row, count] : wanted) usual = given[row] > 0 ? std::min(usual, given[row] / count) : usual;
  std::vector<int> missing;
  std::vector<int> doubled;
  for (int row = 0; row < std::ssize(rows); ++row) {
    if (given[rows[row]] == 0) missing.push_back(row);
    if (given[rows[row]] / wanted[rows[row]] > usual) doubled.push_back(row);
  }
  std::string text;
  if (!missing.empty())
    text += fmt::format("\nof the one-process batch of {}, no rank has {}", rows.size(), describe_rows(missing));
  if (!missing.empty() && usual > 1 && usual < HUGE_VAL)
    text += fmt::format(", and the others are there at least {} times", usual);
  if (!doubled.empty())
    text += fmt::format("\n{} of the one-process batch are there more often than the others", describe_rows(doubled));
  if (foreign > 0) text += fmt::format("\nthe ranks have {} rows that the one-process batch lacks", foreign);
  return {std::move(text), foreign > 0, true};
}

}  // namespace shardsim::internal::training
