#include "sim/input/recorded_calls.hpp"

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

class TraceCode {
 public:
  explicit TraceCode(int size) : world_(size), code_(world_) {}

  void add_rank(int rank, const std::vector<Node>& calls) {
    const OnRanks alone(code_, world_.where([&](int other) { return other == rank; }));
    std::map<int64_t, std::shared_ptr<Message>> posted;
    for (int64_t index = 0; index < std::ssize(calls); ++index) {
      const Node& call = calls[index];
      const std::string op = call.at("op").as_string();
      code_.step = static_cast<int>(steps_.size());
      steps_.push_back({op,
                        {call.at("file").as_string(), static_cast<int>(call.at("line").as_integer())},
                        static_cast<int>(call.at("iteration").as_integer())});
      if (op == "wait") {
        code_.emit(Wait{posted.at(call.at("for").as_integer())}, {}, {});
      } else if (op == "send" || op == "recv") {
        code_.post(posted[index] = message_of(call, rank), {});
      } else {
        add_collective(call);
      }
    }
  }

  OrderFindings check() const { return check_order(code_, steps_, true); }

 private:
  /// One group, which need not be part of any mesh. Its mesh only gives it a name.
  const Groups* group_of(const std::vector<int>& ranks) {
    if (const auto found = groups_.find(ranks); found != groups_.end()) return &found->second;
    std::vector<int> place(world_.size(), -1);
    for (int i = 0; i < std::ssize(ranks); ++i) place[ranks[i]] = i;
    const Partition* places = world_.partition_by([&](int rank) { return place[rank]; });
    const Groups groups{Mesh({1}, {describe_ranks(ranks)}), {0}, world_.support(places), places, places->count()};
    return &groups_.emplace(ranks, groups).first->second;
  }

  int read_rank(const Node& node) const { return static_cast<int>(node.as_integer(0, world_.size() - 1)); }

  std::shared_ptr<Message> message_of(const Node& call, int rank) {
    const int peer = read_rank(call.at("peer"));
    return std::make_shared<Message>(Message{.is_send = call.at("op").as_string() == "send",
                                             .peer = std::vector(world_.size(), peer),
                                             .groups = group_of({std::min(rank, peer), std::max(rank, peer)}),
                                             .dtype = read_dtype(call.at("dtype")),
                                             .shapes = world_.uniform(read_shape(call.at("shape"))),
                                             .tag = call.at("tag").as_string(),
                                             .name = "a tensor"});
  }

  void add_collective(const Node& call) {
    std::vector<int> ranks;
    for (const Node& rank : call.at("group").items()) ranks.push_back(read_rank(rank));
    auto collective = std::make_shared<Collective>(Collective{CollectiveKind::Exchange, group_of(ranks)});
    for (uint8_t kind = 0; kind < static_cast<uint8_t>(CollectiveKind::Exchange); ++kind) {
      if (name_of(CollectiveKind{kind}) == call.at("op").as_string()) collective->kind = CollectiveKind{kind};
    }
    collective->reduction = Placement::partial(parse_reduction(call.at("reduce_op").as_string()));
    collective->detail = call.at("detail").as_string();
    collective->tag = call.at("tag").as_string();
    collective->equal_shapes = true;
    Locals operands;
    for (const Node& shape : call.at("shapes").items()) {
      operands.push_back(code_.make(read_dtype(call.at("dtype")), world_.uniform(read_shape(shape))));
      collective->names.emplace_back("a tensor");
    }
    code_.emit(std::move(collective), std::move(operands), {});
  }

  World world_;
  Code code_;
  std::vector<StepLabel> steps_;
  std::map<std::vector<int>, Groups> groups_;
};

}  // namespace

OrderFindings check_recorded_order(const Node& trace) {
  const std::vector<Node> ranks = trace.items();
  if (ranks.empty()) trace.fail("expected at least one rank");
  TraceCode code(static_cast<int>(ranks.size()));
  for (int rank = 0; rank < std::ssize(ranks); ++rank) code.add_rank(rank, ranks[rank].items());
  return code.check();
}

}  // namespace shardsim::internal
