#include "core/lower/listed_sends.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <utility>

namespace shardsim::internal {
namespace {

Piece box_of_send(const ListedSend& send, size_t number, const Dims& held) {
  Piece piece{send.from, send.source, send.target, send.shape.value_or(held)};
  bool is_inside = held.size() == send.source.size();
  for (int dim = 0; is_inside && dim < held.size(); ++dim) {
    if (!send.shape) piece.extent[dim] = std::max<int64_t>(held[dim] - send.source[dim], 0);
    is_inside = send.source[dim] + piece.extent[dim] <= held[dim];
  }
  if (is_inside) return piece;
  throw ShapeMismatch(fmt::format("sends[{}] takes a box of shape {} at {} from rank {}, which has shape {}", number,
                                  to_string(piece.extent), to_string(send.source), send.from, to_string(held)));
}

bool land_together(const Piece& a, const Piece& b) {
  for (int dim = 0; dim < a.extent.size(); ++dim) {
    if (std::max(a.target[dim], b.target[dim]) >=
        std::min(a.target[dim] + a.extent[dim], b.target[dim] + b.extent[dim]))
      return false;
  }
  return true;
}

Dims shape_that_holds(const std::vector<Piece>& pieces) {
  Dims shape = Dims::filled(pieces[0].extent.size(), 0);
  for (const Piece& piece : pieces) {
    for (int dim = 0; dim < shape.size(); ++dim)
      shape[dim] = std::max(shape[dim], piece.target[dim] + piece.extent[dim]);
  }
  check_shape(shape);
  return shape;
}

double most_elements_moved(const std::vector<std::vector<Piece>>& by_receiver) {
  std::vector<double> sent(by_receiver.size());
  double most = 0;
  for (int rank = 0; rank < std::ssize(by_receiver); ++rank) {
    double received = 0;
    for (const Piece& piece : by_receiver[rank]) {
      if (piece.from == rank) continue;
      received += static_cast<double>(product(piece.extent));
      sent[piece.from] += static_cast<double>(product(piece.extent));
      most = std::max({most, received, sent[piece.from]});
    }
  }
  return most;
}

}  // namespace

std::vector<std::vector<Piece>> pieces_of_sends(const std::vector<ListedSend>& sends, const Register& input,
                                                int world_size) {
  std::vector<std::vector<Piece>> by_receiver(world_size);
  for (size_t number = 0; number < sends.size(); ++number) {
    const ListedSend& send = sends[number];
    const Piece piece = box_of_send(send, number, input.shape_on(send.from));
    for (const Piece& earlier : by_receiver[send.to]) {
      if (!land_together(earlier, piece)) continue;
      throw ShapeMismatch(fmt::format(
          "sends[{}] lands at {} on rank {}, on the box of shape {} that rank {} puts at {}", number,
          to_string(piece.target), send.to, to_string(earlier.extent), earlier.from, to_string(earlier.target)));
    }
    by_receiver[send.to].push_back(piece);
  }
  return by_receiver;
}

Local emit_listed_sends(Code& code, const std::vector<ListedSend>& sends, const Local& input, const Dims& nothing) {
  World& world = code.world;
  const auto pieces =
      std::make_shared<const std::vector<std::vector<Piece>>>(pieces_of_sends(sends, *input, world.size()));
  std::vector<Dims> shapes;
  shapes.reserve(pieces->size());
  for (const std::vector<Piece>& own : *pieces) shapes.push_back(own.empty() ? nothing : shape_that_holds(own));
  const Route route{[pieces](int rank, const Shards&) { return (*pieces)[rank]; }, world.each_alone(), Scalar(0)};
  auto collective = std::make_shared<Collective>(
      Collective{CollectiveKind::Exchange, world.named_group("all ranks", code.ranks), {route}});
  collective->bytes = most_elements_moved(*pieces) * size_of(input->dtype);
  collective->names = {""};
  Local output = code.make(input->dtype, world.shapes(world.each_alone(), std::move(shapes)));
  code.emit(std::move(collective), {input}, {output});
  return output;
}

}  // namespace shardsim::internal
