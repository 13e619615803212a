#include "core/lower/rank_collective.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "core/lower/local_ops.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;
using ShapeOn = std::function<const Dims&(int rank)>;

bool splits(Kind kind) { return kind == Kind::Chunk || kind == Kind::ReduceScatter || kind == Kind::AllToAll; }
bool joins(Kind kind) { return kind == Kind::AllGather || kind == Kind::AllToAll; }

/// What a rank ends up with.
struct Outcome {
  Dims shape;
  std::vector<Piece> pieces;
};

/// The part of rank `from`'s tensor that is meant for place `index`.
Piece part_for(const RankCollective& call, int from, const Dims& shape, int index) {
  const Dims origin = Dims::filled(shape.size(), 0);
  Piece piece{from, origin, origin, shape};
  if (!splits(call.kind)) return piece;
  const int dim = wrap_dim(call.split_dim, shape.size());
  Interval part = chunk(shape[dim], call.groups->size, index);
  if (call.split_sizes) {
    const std::vector<int64_t>& sizes = (*call.split_sizes)[from];
    part.begin = std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0});
    part.end = part.begin + sizes[index];
  }
  piece.source[dim] = part.begin;
  piece.extent[dim] = part.size();
  return piece;
}

Outcome joined(const RankCollective& call, int rank, const ShapeOn& shape_on) {
  const int index = call.groups->index_of(rank);
  Outcome outcome;
  for (const int member : call.groups->members(rank)) {
    outcome.pieces.push_back(part_for(call, member, shape_on(member), index));
  }
  outcome.shape = outcome.pieces[0].extent;
  const int dim = wrap_dim(call.concat_dim, outcome.shape.size());
  int64_t total = 0;
  int64_t largest = 0;
  for (const Piece& piece : outcome.pieces) {
    if (piece.extent.size() == outcome.shape.size()) outcome.shape[dim] = piece.extent[dim];
    if (!(piece.extent == outcome.shape)) {
      throw ShapeMismatch(fmt::format("{} over {} cannot join {} from rank {} and {} from rank {} along dim {}",
                                      name_of(call.kind), call.groups->name, to_string(outcome.pieces[0].extent),
                                      outcome.pieces[0].from, to_string(piece.extent), piece.from, dim));
    }
    total += piece.extent[dim];
    largest = std::max(largest, piece.extent[dim]);
  }
  outcome.shape[dim] = total;
  int64_t offset = 0;
  for (Piece& piece : outcome.pieces) {
    piece.target[dim] = std::min(offset, total);
    offset += call.pads ? largest : piece.extent[dim];
    piece.extent[dim] = std::min(piece.extent[dim], total - piece.target[dim]);
  }
  return outcome;
}

Outcome outcome_on(const RankCollective& call, int rank, const ShapeOn& shape_on) {
  if (joins(call.kind)) return joined(call, rank, shape_on);
  const int index = call.groups->index_of(rank);
  int from = rank;
  if (call.kind == Kind::Broadcast) from = call.groups->member(rank, call.source);
  if (call.kind == Kind::PermuteRanks) {
    if (call.sources[index] < 0) return {shape_on(rank)};
    from = call.groups->member(rank, call.sources[index]);
  }
  const Piece piece = part_for(call, from, shape_on(from), index);
  return {piece.extent, {piece}};
}

bool sees_other_shapes(const RankCollective& call) { return call.pads || call.split_sizes; }

/// What `joined` gives where all members have one shape, without the cost of listing them.
Dims shape_of_equal_parts(const RankCollective& call, int rank, const Dims& input) {
  Dims shape = part_for(call, rank, input, call.groups->index_of(rank)).extent;
  int64_t& length = shape[wrap_dim(call.concat_dim, shape.size())];
  check_shape({length, call.groups->size});
  length *= call.groups->size;
  return shape;
}

void check_operand(const RankCollective& call, const Register& input, Ranks ranks) {
  if (call.reduction.is_partial(Reduction::Avg) && !is_floating(input.dtype)) {
    refuse("an average of {} is not exact; sum, then divide", name_of(input.dtype));
  }
  const bool reduces = call.kind == Kind::AllReduce || call.kind == Kind::ReduceScatter;
  if (call.pads && reduces) {
    for (const int rank : ranks->ranks()) {
      const int first = call.groups->member(rank, 0);
      if (input.shape_on(rank) == input.shape_on(first)) continue;
      throw ShapeMismatch(fmt::format("{} over {} is given {} by rank {} but {} by rank {}", name_of(call.kind),
                                      call.groups->name, to_string(input.shape_on(first)), first,
                                      to_string(input.shape_on(rank)), rank));
    }
  }
}

/// Unequal shapes are the order check's to report, so only a size that all ranks share is refused here.
void check_divisible(const RankCollective& call, const Register& input, const Partition* classes) {
  if (!splits(call.kind) || sees_other_shapes(call) || classes->count() != 1) return;
  const Dims& shape = input.shape_on(classes->first_rank[0]);
  if (shape[wrap_dim(call.split_dim, shape.size())] % call.groups->size != 0) {
    refuse("{} cannot cut dim {} of {} into {} equal parts; pad it, or use redistribute", name_of(call.kind),
           call.split_dim, to_string(shape), call.groups->size);
  }
}

double elements_moved(const RankCollective& call, const Shapes& inputs, const Shapes& outputs) {
  const int64_t size = call.groups->size;
  const auto others = static_cast<double>(size - 1);
  double padded = 0;
  for (Dims shape : inputs.shapes) {
    if (splits(call.kind) && !call.split_sizes) {
      int64_t& cut = shape[wrap_dim(call.split_dim, shape.size())];
      cut = ceil_div(cut, size) * size;
    }
    padded = std::max(padded, static_cast<double>(product(shape)));
  }
  if (call.split_sizes) {
    for (const Dims& shape : outputs.shapes) padded = std::max(padded, static_cast<double>(product(shape)));
  }
  if (call.kind == Kind::Chunk || size == 1) return 0;
  if (call.kind == Kind::AllGather) return others * padded;
  if (call.kind == Kind::AllReduce) return 2 * others * padded / static_cast<double>(size);
  return splits(call.kind) ? others * padded / static_cast<double>(size) : padded;
}

std::string detail_of(const RankCollective& call) {
  std::vector<std::string> parts;
  if (splits(call.kind)) parts.push_back(fmt::format("split on dim {}", call.split_dim));
  if (call.split_sizes) parts.emplace_back("with split sizes");
  if (joins(call.kind)) parts.push_back(fmt::format("joined on dim {}", call.concat_dim));
  if (call.kind == Kind::Broadcast) parts.push_back(fmt::format("from {}", call.source));
  if (call.kind == Kind::PermuteRanks) parts.push_back(fmt::format("from [{}]", fmt::join(call.sources, ", ")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::shared_ptr<const Shapes> output_shapes(Code& code, const RankCollective& call, const Register& input) {
  World& world = code.world;
  const Partition* classes = world.overlap(input.shapes->classes, code.ranks);
  check_divisible(call, input, classes);
  if (call.split_sizes) {
    classes = world.overlap(code.ranks, world.each_alone());
  } else if (call.pads) {
    classes = world.alike_groups(classes, *call.groups);
    if (call.kind != Kind::AllGather) classes = world.overlap(classes, call.groups->places);
  } else if (splits(call.kind) && classes->count() > 1) {
    classes = world.overlap(classes, call.groups->places);
  }
  std::vector<Dims> shapes;
  for (const int rank : classes->first_rank) {
    const auto shape_on = [&](int other) -> const Dims& {
      return input.shape_on(sees_other_shapes(call) && code.ranks->has(other) ? other : rank);
    };
    shapes.push_back(joins(call.kind) && !sees_other_shapes(call) ? shape_of_equal_parts(call, rank, shape_on(rank))
                                                                  : outcome_on(call, rank, shape_on).shape);
    check_shape(shapes.back());
  }
  return world.shapes(classes, std::move(shapes));
}

}  // namespace

std::vector<int> ring_sources(int size, int64_t shift) {
  std::vector<int> sources(size);
  for (int index = 0; index < size; ++index) sources[index] = static_cast<int>((index + size - shift % size) % size);
  return sources;
}

Local emit_collective(Code& code, const RankCollective& given, const Local& input) {
  auto collective = std::make_shared<Collective>(Collective{given.kind, given.groups});
  collective->tag = given.tag;
  collective->is_async = given.is_async;
  if (given.kind == Kind::Barrier) {
    code.emit(std::move(collective), {}, {});
    return nullptr;
  }
  RankCollective call = given;
  const int ndim = input->shape_on(code.ranks->first_rank[0]).size();
  if (splits(call.kind)) call.split_dim = wrap_dim(call.split_dim, ndim);
  if (joins(call.kind)) call.concat_dim = wrap_dim(call.concat_dim, ndim);
  check_operand(call, *input, code.ranks);

  const bool same_for_all = !splits(call.kind) && call.kind != Kind::PermuteRanks;
  Local output = code.make(input->dtype, output_shapes(code, call, *input), same_for_all ? call.groups->size : 1);
  Route route{[call](int rank, const Shards& shards) {
                return outcome_on(call, rank, [&](int other) -> const Dims& { return shards.shape_on(other); }).pieces;
              },
              same_for_all ? code.world.everyone() : call.groups->places};
  if (call.split_sizes) route.geometry = code.world.each_alone();
  if (call.pads || std::ranges::count(call.sources, -1) > 0) route.fill = 0;
  collective->routes = {std::move(route)};
  if (collective->reduces()) {
    const bool averages = call.reduction.is_partial(Reduction::Avg);
    collective->reduction = call.reduction.is_linear_partial() ? Placement::partial() : call.reduction;
    collective->divisor = call.divisor.value_or(averages ? call.groups->size : 1);
  }
  collective->bytes = std::ceil(elements_moved(call, *input->shapes, *output->shapes) * size_of(input->dtype));
  collective->detail = detail_of(call);
  collective->equal_shapes = !sees_other_shapes(call);
  collective->names = {call.name};
  code.emit(std::move(collective), {input}, {output});
  return output;
}

std::vector<Piece> pieces_for(const RankCollective& call, const Register& input, int rank) {
  return outcome_on(call, rank, [&](int other) -> const Dims& { return input.shape_on(other); }).pieces;
}

Local emit_adjoint(Code& code, RankCollective call, const Local& gradient) {
  const Groups& groups = *call.groups;
  if (!call.reduction.is_linear_partial()) {
    refuse("{} with {} has no gradient; detach its operand", name_of(call.kind), name_of(call.reduction.reduction));
  }
  call.name += ".grad";
  call.is_async = false;
  std::swap(call.split_dim, call.concat_dim);
  double factor = 1;
  if (call.kind == Kind::AllGather) {
    call.kind = Kind::ReduceScatter;
  } else if (call.kind == Kind::ReduceScatter) {
    call.kind = Kind::AllGather;
    if (call.reduction.is_partial(Reduction::Avg)) factor /= groups.size;
  } else if (call.kind == Kind::PermuteRanks) {
    std::vector<int> inverse(groups.size, -1);
    for (int index = 0; index < groups.size; ++index) {
      if (call.sources[index] >= 0) inverse[call.sources[index]] = index;
    }
    call.sources = std::move(inverse);
  } else if (call.split_sizes) {
    std::vector<std::vector<int64_t>> returned(code.world.size());
    for (const int rank : code.world.touched_groups(code.ranks, groups)->ranks()) {
      for (const int member : groups.members(rank)) {
        returned[rank].push_back((*call.split_sizes)[member][groups.index_of(rank)]);
      }
    }
    call.split_sizes = std::make_shared<const std::vector<std::vector<int64_t>>>(std::move(returned));
  } else if (call.kind == Kind::Broadcast) {
    call.kind = Kind::AllReduce;
    const Local total = emit_collective(code, call, gradient);
    const Ranks sources = code.world.where(code.ranks, [&](int rank) { return groups.index_of(rank) == call.source; });
    return emit_united(
        code,
        {{sources, total}, {code.world.minus(code.ranks, sources), emit_full(code, total->dtype, total->shapes, 0)}});
  }
  return emit_scaled(code, emit_collective(code, call, gradient), factor);
}

}  // namespace shardsim::internal
