#include <algorithm>
#include <iostream>
#include <shardsim/shardsim.hpp>

namespace {

// A kernel of our own: the largest element of each row.
std::vector<shardsim::Array> row_max(const std::vector<shardsim::Array>& inputs) {
  const shardsim::Array& x = inputs[0];
  const int64_t columns = x.shape.at(1);
  if (columns == 0) throw std::invalid_argument("a row is empty");
  shardsim::Array result{{x.shape[0]}, {}, x.dtype};
  for (auto row = x.values.begin(); row != x.values.end(); row += columns) {
    result.values.push_back(*std::max_element(row, row + columns));
  }
  return {result};
}

void run() {
  shardsim::Simulator sim({.mesh_shape = {2, 4}, .mesh_names = {"dp", "tp"}});
  const auto x = sim.tensor({.shape = {6, 8}, .placements = "S(0), R"});
  const auto w = sim.tensor({.shape = {8, 22}, .placements = "R, S(1)", .requires_grad = true});

  // Each step is compared with one device before it returns.
  const auto y = sim.call("mm", {x, w});
  const auto loss = sim.call("mean", {sim.call("square", {y})});
  std::cout << "y: " << y.placements() << "\n";
  std::cout << "w.grad: " << sim.backward(loss, {w})[0].placements() << "\n";

  sim.register_kernel({.name = "row_max", .forward = row_max, .rules = {"S(0) -> S(0)"}});
  for (const auto& found : sim.check_rules("row_max", {"m, n"}, {"S(0) -> S(0)", "S(1) -> P(max)", "S(1) -> P(sum)"})) {
    std::cout << found.rule << ": " << found.verdict << "\n";
  }
  try {
    sim.call("row_max", {y}, {}, "[S(0), S(1)] -> [S(0), P(sum)]");
  } catch (const shardsim::CheckFailed& failure) {
    std::cout << "caught: " << failure.kind() << "\n";
  }
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
