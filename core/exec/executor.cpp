#include "core/exec/executor.hpp"

#include "core/exec/mover.hpp"

namespace shardsim::internal {
namespace {

int64_t largest_shard(const Register& value) {
  int64_t largest = 0;
  for (const Dims& shape : value.shapes->shapes) largest = std::max(largest, product(shape));
  return largest;
}

}  // namespace

void Executor::run(const Action& action) {
  Instruction& instruction = code_.instructions[action.turn.index];
  if (const auto* work = instruction.as<Compute>()) {
    compute(action.turn, *work->kernel);
  } else if (const Collective* collective = instruction.collective()) {
    communicate(action, *collective);
  } else if (const auto* wait = instruction.as<Wait>()) {
    receive(action, *wait->message);
  } else {
    observe(instruction);
  }
  release(action.turn);
  for (const Turn& partner : action.partners) release(partner);
}

void Executor::release(const Turn& turn) {
  if (!turn.finishes || keeps_instructions) return;
  Instruction& instruction = code_.instructions[turn.index];
  // A result that nothing else refers to must not be kept for a merge.
  for (const Local& output : instruction.outputs) {
    if (output.use_count() == 2) unmerged_.erase(output);
  }
  instruction.inputs.clear();
  instruction.outputs.clear();
  if (instruction.as<Observe>() != nullptr) instruction.work = Observe{};
  if (instruction.load() != nullptr) instruction.work = Compute{};
}

void Executor::store(const Local& target, Shards shards) {
  if (target->data.map == nullptr) {
    target->data = std::move(shards);
    return;
  }
  unmerged_[target].push_back(std::move(shards));
}

const Shards& Executor::data_of(const Local& local) {
  if (unmerged_.empty()) return local->data;
  if (auto entry = unmerged_.extract(local)) {
    entry.mapped().push_back(std::move(local->data));
    local->data = machine_.maps.merged(std::move(entry.mapped()));
  }
  return local->data;
}

void Executor::settle() {
  while (!unmerged_.empty()) data_of(Local(unmerged_.begin()->first));
}

void Executor::compute(const Turn& turn, const Kernel& kernel) {
  World& world = machine_.world;
  const Instruction& instruction = code_.instructions[turn.index];
  const Partition* slots = kernel.varies;
  const Partition* blocks = turn.ranks;
  int64_t elements = 0;
  for (const Local& input : instruction.inputs) {
    slots = world.overlap(slots, data_of(input).map->slots);
    blocks = world.overlap(blocks, input->data.map->blocks);
    elements = std::max(elements, largest_shard(*input));
  }
  for (const Local& output : instruction.outputs) {
    blocks = world.overlap(blocks, output->shapes->classes);
    elements = std::max(elements, largest_shard(*output));
  }
  const SlotMap* map = machine_.place(slots, blocks, elements);

  std::vector<Shards> results = std::move(spare_results_);
  results.assign(instruction.outputs.size(), Shards{map});
  Tensors operands = std::move(spare_operands_);
  for (int block = 0; block < map->blocks->count(); ++block) {
    const std::vector<int>& ranks = map->ranks_of_block[block];
    Device* device = machine_.device_of(ranks[0]);
    Tensors outputs;
    if (device != nullptr) {
      operands.clear();
      for (const Local& input : instruction.inputs) operands.push_back(machine_.maps.rows_for(input->data, map, block));
      try {
        outputs = kernel.run(operands, ranks, device);
      } catch (const Refusal& error) {
        if (!refusal) refusal = {turn.index, ranks.size() == 1 ? ranks[0] : -1, error.what()};
      }
    }
    outputs.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Register& target = *instruction.outputs[i];
      if (!outputs[i].defined()) outputs[i] = full(target.shape_on(ranks[0]), 0, target.dtype, device);
      results[i].blocks.push_back(with_rows(std::move(outputs[i]), ranks.size()));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) store(instruction.outputs[i], std::move(results[i]));
  operands.clear();
  spare_operands_ = std::move(operands);
  spare_results_ = std::move(results);
}

void Executor::communicate(const Action& action, const Collective& collective) {
  World& world = machine_.world;
  std::vector<Turn> turns = action.partners;
  turns.push_back(action.turn);
  const auto output_of = [&](const Turn& turn, size_t lane) -> const Local& {
    return code_.instructions[turn.index].outputs[lane];
  };
  std::vector<Ranks> takers(turns.size());
  std::ranges::transform(turns, takers.begin(), &Turn::ranks);
  const Partition* by_turn = world.overlay(takers);
  // In the order of the classes of `by_turn`.
  std::ranges::sort(turns, {}, [](const Turn& turn) { return turn.ranks->low(); });

  std::vector<Lane> lanes;
  for (size_t i = 0; i < collective.routes.size(); ++i) {
    std::vector<Shards> inputs;
    std::vector<const Partition*> output_classes;
    for (const Turn& turn : turns) {
      inputs.push_back(machine_.maps.restricted(data_of(code_.instructions[turn.index].inputs[i]), turn.ranks));
      output_classes.push_back(world.overlap(output_of(turn, i)->shapes->classes, turn.ranks));
    }
    const auto output_shape = [&, i](int rank) -> const Dims& {
      return output_of(turns[by_turn->class_of[rank]], i)->shape_on(rank);
    };
    const Partition* classes = world.overlay(output_classes);
    if (turns.size() > 1) {
      // Ranks that came by different instructions may still share a result.
      std::vector<Dims> shapes(classes->count());
      std::ranges::transform(classes->first_rank, shapes.begin(), output_shape);
      classes = world.shapes(classes, std::move(shapes))->classes;
    }
    lanes.push_back({machine_.maps.merged(std::move(inputs)), output_of(action.turn, i)->dtype, classes, output_shape});
  }
  const std::vector<Shards> outputs = run_collective(machine_, collective, world.support(by_turn), lanes);
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const Turn& turn : turns) store(output_of(turn, i), machine_.maps.restricted(outputs[i], turn.ranks));
  }
}

void Executor::receive(const Action& action, const Message& message) {
  const Local& output = code_.instructions[action.turn.index].outputs[0];
  const Register& target = *output;
  const auto whole_shard = [&](int rank, const Shards&) {
    const Dims origin = Dims::filled(target.shape_on(rank).size(), 0);
    return std::vector<Piece>{{message.peer[rank], origin, origin, target.shape_on(rank)}};
  };
  const Collective transfer{CollectiveKind::Exchange, message.groups, {{whole_shard, machine_.world.everyone()}}};
  const Lane lane{data_of(code_.instructions[action.partners[0].index].inputs[0]), target.dtype,
                  machine_.world.overlap(target.shapes->classes, action.turn.ranks),
                  [&](int rank) -> const Dims& { return target.shape_on(rank); }};
  store(output, std::move(run_collective(machine_, transfer, action.turn.ranks, {&lane, 1})[0]));
}

void Executor::observe(const Instruction& instruction) {
  std::vector<Shards> inputs;
  inputs.reserve(instruction.inputs.size());
  for (const Local& input : instruction.inputs) {
    inputs.push_back(input->data.map != nullptr ? fetch(machine_, data_of(input)) : Shards{});
  }
  if (machine_.backend.process() == 0) instruction.as<Observe>()->look(inputs);
}

}  // namespace shardsim::internal
