#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/exec/kernel.hpp"
#include "core/exec/shards.hpp"

// What a program is lowered to: local ops and communication, each for a set of ranks. A rank runs the instructions
// that include it, in order. Nothing here knows of placements.
namespace shardsim::internal {

/// One value on some ranks, written once on each. Its shapes are known as soon as it is made, and its data once it
/// has been executed. The data is freed when the last instruction that reads it lets go.
struct Register {
  DType dtype;
  Ranks ranks;
  std::shared_ptr<const Shapes> shapes;
  /// How many ranks are expected to share each slot, for the estimate of memory.
  int sharing = 1;
  Shards data;
  /// A load that has yet to be emitted, before the first instruction that reads the register.
  std::shared_ptr<const Kernel> deferred_load;
  /// The register whose memory this one fills again, so that views of that are views of this. It may be gone.
  const Register* refills = nullptr;

  const Dims& shape_on(int rank) const { return shapes->on(rank); }
};

using Local = std::shared_ptr<Register>;
using Locals = std::vector<Local>;

struct Compute {
  std::shared_ptr<const Kernel> kernel;
};

/// A box of one rank's input that lands in another's output.
struct Piece {
  int from;
  Dims source;
  Dims target;
  Dims extent;
};

/// How one operand of a collective is rearranged.
struct Route {
  /// What makes up the output of `rank`. After a reduction, pieces are cut from the group's result.
  std::function<std::vector<Piece>(int rank, const Shards& input)> pieces;
  /// Ranks of one class get the same boxes.
  const Partition* geometry;
  /// What the elements that no piece covers are set to.
  std::optional<Scalar> fill;
};

/// `Chunk` involves no other rank.
enum class CollectiveKind : uint8_t {
  Chunk,
  AllGather,
  AllReduce,
  ReduceScatter,
  AllToAll,
  Broadcast,
  Barrier,
  PermuteRanks,
  Exchange
};

std::string_view name_of(CollectiveKind kind);
std::optional<CollectiveKind> collective_named(std::string_view name);

/// How many elements a rank says that it sends to each member of its group, and receives from each. A list of one
/// number serves every member.
struct Amounts {
  std::vector<int64_t> sent;
  std::vector<int64_t> received;

  int64_t sent_to(int place) const { return sent[sent.size() == 1 ? 0 : place]; }
  int64_t received_from(int place) const { return received[received.size() == 1 ? 0 : place]; }
  bool operator==(const Amounts&) const = default;
};

struct Collective {
  CollectiveKind kind;
  const Groups* groups;
  /// One for each operand.
  std::vector<Route> routes;
  /// For the kinds that reduce; a sum is then divided by `divisor`.
  Placement reduction;
  int64_t divisor = 1;
  /// The most that a rank sends or receives.
  double bytes = 0;
  /// The other arguments that members must agree in, as text.
  std::string detail;
  /// Whether members' operands must have equal shapes.
  bool equal_shapes = false;
  std::string tag;
  std::vector<std::string> names;
  bool names_must_agree = false;
  /// Recorded when it is emitted, since a finished instruction lets go of its inputs.
  std::vector<std::pair<DType, std::shared_ptr<const Shapes>>> operands;
  /// Its ranks go on at once, and may read its outputs only after an Await.
  bool is_async = false;
  /// Whether its operands travel in one flat buffer, which takes memory of its own.
  bool is_flat = false;
  /// Of a recorded call, whose caller sizes its own buffers.
  std::optional<Amounts> amounts;

  bool reduces() const { return kind == CollectiveKind::AllReduce || kind == CollectiveKind::ReduceScatter; }
  bool communicates() const { return kind != CollectiveKind::Chunk; }
};

/// One end of a send and its receive.
struct Message {
  bool is_send;
  /// The rank at the other end, and the index of its Post, or -1 while it has none.
  ByRank peer;
  ByRank partner;
  const Groups* groups;
  DType dtype;
  std::shared_ptr<const Shapes> shapes;
  std::string tag;
  std::string name;
  /// The index of this end's Post.
  int post = -1;
  /// A rank's neighbouring Posts with one name that is not empty run together.
  std::string batch;
  /// Of a gradient that a backward returns. The program does not say when that is posted, so it holds no other call up.
  bool is_generated = false;
};

/// Never blocks. A send's data is its input.
struct Post {
  std::shared_ptr<Message> message;
};

/// Blocks until the message has ended, which takes at least the other end's Post. A receive's data is its output.
struct Wait {
  std::shared_ptr<Message> message;
};

/// Blocks until an asynchronous collective has ended.
struct Await {
  /// Its index.
  int collective;
};

/// A check. It holds no rank up, and is shown its inputs, on the host, once all its ranks have got to it.
struct Observe {
  /// It may take the inputs.
  std::function<void(std::span<Shards> inputs)> look;
};

struct Instruction {
  using Work = std::variant<Compute, std::shared_ptr<Collective>, Post, Wait, Await, Observe>;

  Work work;
  Locals inputs;
  Locals outputs;
  Ranks ranks;
  /// Which of the caller's steps it came from.
  int step;

  const Collective* collective() const {
    const auto* held = std::get_if<std::shared_ptr<Collective>>(&work);
    return held != nullptr ? held->get() : nullptr;
  }
  /// Null unless it loads a tensor that the program starts with.
  const Kernel::Load* load() const {
    const auto* compute = std::get_if<Compute>(&work);
    return compute != nullptr && compute->kernel ? std::get_if<Kernel::Load>(&compute->kernel->work) : nullptr;
  }
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&work);
  }
};

}  // namespace shardsim::internal
