#include "sim/runtime/memory_guard.hpp"

#include <functional>
#include <ranges>
#include <unordered_map>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

double largest_shard_bytes(const Code& code) {
  int64_t largest = 0;
  for (const Instruction& instruction : code.instructions) {
    for (const Local& value : instruction.outputs) {
      for (const Dims& shape : value->shapes->shapes)
        largest = std::max(largest, product(shape) * size_of(value->dtype));
    }
  }
  return static_cast<double>(largest);
}

double largest_buffer_bytes(const Code& code) {
  double largest = 0;
  for (const Instruction& instruction : code.instructions) {
    if (const Kernel::Load* load = instruction.load()) largest = std::max(largest, load->buffer_bytes);
  }
  return largest;
}

/// The most bytes that are alive at once. A view counts as a copy.
double peak_bytes(const Code& code, const std::function<double(const Register&)>& bytes_of) {
  // Walking backwards, a register comes alive at its last read and goes at its write.
  std::unordered_map<const Register*, double> live;
  double total = 0;
  const auto revive = [&](const Locals& values) {
    for (const Local& value : values) {
      if (const auto [entry, is_new] = live.try_emplace(value.get()); is_new) total += entry->second = bytes_of(*value);
    }
  };
  double peak = 0;
  for (const Instruction& instruction : std::views::reverse(code.instructions)) {
    revive(instruction.inputs);
    revive(instruction.outputs);
    peak = std::max(peak, total);
    for (const Local& value : instruction.outputs) {
      if (const auto entry = live.extract(value.get())) total -= entry.mapped();
    }
  }
  return peak;
}

}  // namespace

double MemoryGuard::shard_bytes(const Code& code) const {
  double every_value = 0;
  for (const Instruction& instruction : code.instructions) {
    for (const Locals* values : {&instruction.inputs, &instruction.outputs}) {
      for (const Local& value : *values) {
        for (const Dims& shape : value->shapes->shapes) every_value += static_cast<double>(product(shape));
      }
    }
  }
  if (const double bound = every_value * sizeof(double) * code.world.size(); bound < limit_ / 4) return bound;

  const auto bytes_of = [&](const Register& value) {
    const Partition* classes = code.world.overlap(value.shapes->classes, value.ranks);
    double elements = 0;
    for (int i = 0; i < classes->count(); ++i) {
      elements += static_cast<double>(product(value.shape_on(classes->first_rank[i]))) * classes->population[i];
    }
    return elements * size_of(value.dtype) / (shares_slots_ ? value.sharing : 1);
  };
  return peak_bytes(code, bytes_of);
}

void MemoryGuard::admit(const Code& code) {
  const double shards = shard_bytes(code);
  // Inside an op, a tensor is computed from another of its size.
  const double scratch = 2 * std::exchange(scratch_bytes_, 0);
  // A stored tensor is read whole, by every process, to be cut into shards.
  double needed = std::max(shards / processes_ + largest_buffer_bytes(code), scratch / processes_);
  if (comparison_ == Comparison::ByShard) {
    // Process 0 is sent every shard, and makes what each should hold and wider copies of both.
    needed = std::max(needed, shards + 3 * largest_shard_bytes(code));
  } else if (comparison_ == Comparison::WithOneDevice) {
    // A checked value is also held whole, and once more while one device computes it.
    needed = std::max({needed, shards / processes_ + 2 * shards, scratch});
  }
  spare_bytes_ = limit_ - needed;
  if (needed <= limit_) return;
  refuse("this needs about {} of memory, and the limit is {}; use --shapes-only, or raise --max-memory",
         describe_bytes(needed), describe_bytes(limit_));
}

}  // namespace shardsim::internal
