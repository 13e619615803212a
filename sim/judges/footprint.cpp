#include "sim/judges/footprint.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "sim/judges/pytorch_holdings.hpp"

namespace shardsim::internal {
namespace {

MemoryUse use_of(Role role) {
  if (role == Role::Parameter) return MemoryUse::Parameters;
  if (role == Role::Gradient) return MemoryUse::Gradients;
  if (role == Role::State) return MemoryUse::OptimizerState;
  return role == Role::Activation ? MemoryUse::Activations : MemoryUse::Buffers;
}

/// Follows a rank's instructions, whose numbers are its moments.
class Footprint {
 public:
  Footprint(int rank, const Roles& roles, DataUses& uses) : rank_(rank), roles_(roles), uses_(uses) {}

  void follow(const Instruction& instruction) {
    if (std::exchange(step_, instruction.step) != instruction.step) release(reduce_buffer_);
    const auto* compute = instruction.as<Compute>();
    const Kernel* kernel = compute != nullptr ? compute->kernel.get() : nullptr;
    if (kernel != nullptr && (std::holds_alternative<Kernel::Forward>(kernel->work) ||
                              std::holds_alternative<Kernel::Gradient>(kernel->work))) {
      follow_op(instruction, *kernel);
    } else if (kernel != nullptr && std::holds_alternative<Kernel::Pass>(kernel->work)) {
      const View passed = view_of(instruction.inputs[0]);
      add_view(instruction.outputs[0], passed);
    } else {
      follow_plain(instruction);
    }
    ++now_;
  }

  void finish(const Locals& kept) {
    release(gather_buffer_);
    release(reduce_buffer_);
    for (const Local& local : kept) read(local);
    for (const std::vector<int>& unit : units_) {
      int last = 0;
      for (const int storage : unit) last = std::max(last, storages_[storage].last);
      for (const int storage : unit) storages_[storage].last = last;
    }
  }

  BytesByUse at_peak() const {
    std::vector<BytesByUse> changes(now_ + 2);
    for (const Storage& storage : storages_) {
      const auto use = static_cast<size_t>(use_of(storage.role));
      const bool is_in_place = storage.overwrites >= 0 && storages_[storage.overwrites].last == storage.first &&
                               storages_[storage.overwrites].bytes == storage.bytes;
      changes[storage.first + (is_in_place ? 1 : 0)][use] += storage.bytes;
      changes[storage.last + 1][use] -= storage.bytes;
    }
    const auto total = [](const BytesByUse& bytes) { return std::accumulate(bytes.begin(), bytes.end(), 0.0); };
    BytesByUse held{};
    BytesByUse peak{};
    for (const BytesByUse& change : changes) {
      std::ranges::transform(held, change, held.begin(), std::plus());
      if (total(held) > total(peak)) peak = held;
    }
    return peak;
  }

 private:
  /// One allocation, which is held from moment `first` through `last`.
  struct Storage {
    double bytes;
    Role role;
    int first;
    int last;
    /// The storage that an update in place would write to, if nothing reads that later.
    int overwrites = -1;
    /// The storage that its views have been looking at since it was gathered again.
    int successor = -1;
  };
  struct View {
    int storage;
    Dims strides;
  };

  double bytes_of(const Register& value) const {
    return static_cast<double>(product(value.shape_on(rank_)) * size_of(value.dtype));
  }

  int allocate(double bytes, Role role, int first) {
    storages_.push_back({bytes, role, first, now_});
    return static_cast<int>(storages_.size()) - 1;
  }

  void add_view(const Local& local, const View& view) {
    views_.insert_or_assign(local.get(), view);
    const auto named = roles_.find(local);
    if (named == roles_.end()) return;
    storages_[view.storage].role = named->second.role;
    const auto earlier = views_.find(named->second.replaces.get());
    if (earlier == views_.end() || earlier->second.storage == view.storage) return;
    storages_[earlier->second.storage].last = now_;
    storages_[view.storage].overwrites = earlier->second.storage;
  }

  int add_fresh(const Local& local, Role role, int first) {
    const int storage = allocate(bytes_of(*local), role, first);
    add_view(local, {storage, Tensor::abstract(local->shape_on(rank_), local->dtype).strides()});
    return storage;
  }

  /// What no instruction has written was there from the start.
  const View& view_of(const Local& local) {
    if (!views_.contains(local.get())) add_fresh(local, Role::Input, 0);
    return views_.at(local.get());
  }

  int storage_of(const Local& local) {
    const int own = view_of(local).storage;
    return storages_[own].successor >= 0 ? storages_[own].successor : own;
  }

  void read(const Local& local) {
    const int storage = storage_of(local);
    storages_[storage].last = now_;
  }

  Role role_of(const Local& local) {
    const int storage = storage_of(local);
    return storages_[storage].role;
  }

  /// A scalar, such as a divisor, does not change what a tensor is.
  Role role_made_of(const Locals& inputs) {
    const auto is_scalar = [&](const Local& input) { return product(input->shape_on(rank_)) == 1; };
    const bool has_only_scalars = std::ranges::all_of(inputs, is_scalar);
    std::vector<Role> roles;
    for (const Local& input : inputs) {
      if (has_only_scalars || !is_scalar(input)) roles.push_back(role_of(input));
    }
    const auto has = [&](Role role) { return std::ranges::count(roles, role) > 0; };
    if (has(Role::Gradient)) return has(Role::State) || has(Role::Parameter) ? Role::State : Role::Gradient;
    if (roles.empty() || has(Role::Activation) || has(Role::Input)) return Role::Activation;
    return has(Role::State) ? Role::State : Role::Copy;
  }

  void follow_op(const Instruction& instruction, const Kernel& kernel) {
    const Locals& inputs = instruction.inputs;
    if (inputs.empty()) return;
    Tensors operands;
    operands.reserve(inputs.size());
    for (const Local& input : inputs) {
      const Dims& shape = input->shape_on(rank_);
      operands.push_back(Tensor::abstract(shape, input->dtype).strided(shape, view_of(input).strides));
    }
    const DataUse& use = uses_.of(kernel, operands, rank_);
    const auto* gradient = std::get_if<Kernel::Gradient>(&kernel.work);
    if (gradient != nullptr) {
      hold_for_gradient(holdings_of(*gradient, operands, use.reads), inputs, gradient->wanted.size());
    } else {
      for (const Local& input : inputs) read(input);
    }
    size_t differentiated = 0;
    for (size_t i = 0; i < instruction.outputs.size(); ++i, ++differentiated) {
      while (gradient != nullptr && !gradient->wanted[differentiated]) ++differentiated;
      const Local& output = instruction.outputs[i];
      if (const int viewed = use.results[i].viewed; viewed >= 0) {
        add_view(output, {view_of(inputs[viewed]).storage, use.results[i].strides});
      } else if (gradient != nullptr) {
        const Role of = role_of(inputs[differentiated]);
        add_fresh(output, of == Role::Parameter || of == Role::Copy ? Role::Gradient : Role::Activation, now_);
      } else {
        const int storage = add_fresh(output, role_made_of(inputs), now_);
        const Role role = storages_[storage].role;
        if (std::get<Kernel::Forward>(kernel.work).op->pointwise && role != Role::Activation && role != Role::Copy)
          overwrite(storage, inputs[0]);
      }
    }
  }

  void hold_for_gradient(const GradientHoldings& held, const Locals& operands, size_t first_result) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (held.keeps[i]) read(operands[i]);
    }
    release(gather_buffer_);
    if (held.passing_bytes > 0) allocate(held.passing_bytes, Role::Activation, now_);
    if (held.saved_bytes == 0) return;
    const int result = view_of(operands[first_result]).storage;
    allocate(held.saved_bytes, Role::Activation, storages_[result].first);
  }

  void overwrite(int storage, const Local& input) {
    const int earlier = storage_of(input);
    if (storages_[storage].overwrites < 0) storages_[storage].overwrites = earlier;
  }

  void follow_plain(const Instruction& instruction) {
    for (const Local& input : instruction.inputs) read(input);
    // What is sent must stay as it is until the send has ended.
    if (const auto* post = instruction.as<Post>(); post != nullptr && !instruction.inputs.empty())
      sent_[post->message.get()] = instruction.inputs[0];
    if (const auto* wait = instruction.as<Wait>(); wait != nullptr && sent_.contains(wait->message.get()))
      read(sent_.at(wait->message.get()));

    const Collective* collective = instruction.collective();
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      const Local& output = instruction.outputs[i];
      const Role role = role_made_of(collective != nullptr ? Locals{instruction.inputs[i]} : instruction.inputs);
      const int storage = add_fresh(output, role, now_);
      if (instruction.as<Compute>() != nullptr && !instruction.inputs.empty())
        overwrite(storage, instruction.inputs[0]);
      if (const auto old = views_.find(output->refills); old != views_.end())
        storages_[old->second.storage].successor = storage;
    }
    if (collective != nullptr && collective->is_flat) follow_flat(instruction, collective->reduces());
  }

  /// FSDP2 overlaps a unit's collectives with its neighbour's work, and holds their flat buffers meanwhile.
  void follow_flat(const Instruction& instruction, bool reduces) {
    double bytes = 0;
    for (const Local& whole : reduces ? instruction.inputs : instruction.outputs) bytes += bytes_of(*whole);
    const int flat = allocate(bytes, Role::Copy, now_);
    if (reduces) {
      // The gradients are copied in and freed before the shards are made.
      for (const Local& shard : instruction.outputs) ++storages_[view_of(shard).storage].first;
      release(reduce_buffer_);
      reduce_buffer_ = flat;
      return;
    }
    std::vector<int>& unit = units_.emplace_back();
    for (const Local& output : instruction.outputs) unit.push_back(view_of(output).storage);
    release(gather_buffer_);
    if (instruction.outputs[0]->refills == nullptr) {
      gather_buffer_ = flat;
      return;
    }
    // In a backward, each unit's gather starts when the one before it has arrived.
    if (last_regather_.first == instruction.step) storages_[flat].first = last_regather_.second + 1;
    last_regather_ = {instruction.step, now_};
  }

  void release(int& buffer) {
    if (buffer >= 0) storages_[buffer].last = now_ - 1;
    buffer = -1;
  }

  int rank_;
  const Roles& roles_;
  DataUses& uses_;
  int now_ = 0;
  std::vector<Storage> storages_;
  std::unordered_map<const Register*, View> views_;
  std::unordered_map<const Message*, Local> sent_;
  /// The storages that were gathered together, and so are freed together.
  std::vector<std::vector<int>> units_;
  /// The flat buffers that are still held, or -1.
  int gather_buffer_ = -1;
  int reduce_buffer_ = -1;
  int step_ = -1;
  /// Its step and its moment.
  std::pair<int, int> last_regather_{-1, 0};
};

}  // namespace

BytesByUse memory_at_peak(int rank, std::span<const Instruction* const> work, const Locals& kept, const Roles& roles,
                          DataUses& uses) {
  Footprint footprint(rank, roles, uses);
  for (const Instruction* instruction : work) footprint.follow(*instruction);
  footprint.finish(kept);
  return footprint.at_peak();
}

}  // namespace shardsim::internal
