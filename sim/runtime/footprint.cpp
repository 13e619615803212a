#include "sim/runtime/footprint.hpp"

#include <unordered_map>

namespace shardsim::internal {

double peak_bytes(const Code& code, const Locals& kept, const std::function<bool(const Instruction&)>& is_run,
                  const std::function<double(const Register&)>& bytes_of) {
  // Walking backwards, a register comes alive at its last read and goes at its write.
  std::unordered_map<const Register*, double> live;
  double total = 0;
  const auto revive = [&](const Locals& values) {
    for (const Local& value : values) {
      if (const auto [entry, is_new] = live.try_emplace(value.get()); is_new) total += entry->second = bytes_of(*value);
    }
  };
  revive(kept);
  double peak = total;
  for (auto instruction = code.instructions.rbegin(); instruction != code.instructions.rend(); ++instruction) {
    if (!is_run(*instruction)) continue;
    revive(instruction->inputs);
    revive(instruction->outputs);
    peak = std::max(peak, total);
    for (const Local& value : instruction->outputs) {
      if (const auto entry = live.extract(value.get())) total -= entry.mapped();
    }
  }
  return peak;
}

double simulated_peak_bytes(const Code& code, double harmless) {
  double every_value = 0;
  for (const Instruction& instruction : code.instructions) {
    for (const Locals* values : {&instruction.inputs, &instruction.outputs}) {
      for (const Local& value : *values) {
        for (const Dims& shape : value->shapes->shapes) every_value += static_cast<double>(product(shape));
      }
    }
  }
  if (const double bound = every_value * sizeof(double) * code.world.size(); bound < harmless) return bound;

  const auto bytes_of = [&](const Register& value) {
    const Partition* classes = code.world.overlap(value.shapes->classes, value.ranks);
    double elements = 0;
    for (int i = 0; i < classes->count(); ++i) {
      elements += static_cast<double>(product(value.shape_on(classes->first_rank[i]))) * classes->population[i];
    }
    return elements * size_of(value.dtype) / value.sharing;
  };
  return peak_bytes(code, {}, [](const Instruction&) { return true; }, bytes_of);
}

}  // namespace shardsim::internal
