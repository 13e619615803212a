#include "sim/input/recorded_calls.hpp"

#include <set>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view unnamed_tensor = "a tensor";

class TraceReader {
 public:
  explicit TraceReader(int ranks) : program_{.ranks = ranks} {}

  void add_rank(int rank, const std::vector<Node>& calls) {
    std::set<int64_t> waited_for;
    for (int64_t index = 0; index < std::ssize(calls); ++index) {
      const Node& call = calls[index];
      const std::string& op = call.at("op").as_string();
      Step step{.op = op,
                .subject = op,
                .when = {.ranks = {rank}},
                .source = SourceLine{call.at("file").as_string(), static_cast<int>(call.at("line").as_integer())},
                .origin = call.origin()};
      if (op == "wait") {
        const int64_t posted = call.at("for").as_integer(0, index - 1);
        // A second wait returns at once.
        if (!waited_for.insert(posted).second) continue;
        step.operation = operation::Wait{};
        step.operands = {{std::to_string(posted), call.origin()}};
      } else if (op == "send" || op == "recv") {
        step.operation = message_end_of(call, rank);
        step.outputs = {std::to_string(index)};
      } else {
        step.operation = collective_of(call);
      }
      program_.order.push_back({program_.steps.size()});
      program_.steps.push_back(std::move(step));
    }
  }

  Program program() && { return std::move(program_); }

 private:
  Group group_of(const std::vector<int>& ranks) {
    std::shared_ptr<const ListedGroup>& group = groups_[ranks];
    if (!group) group = std::make_shared<const ListedGroup>(ListedGroup{describe_ranks(ranks), ranks});
    return group;
  }

  int read_rank(const Node& node) const { return static_cast<int>(node.as_integer(0, program_.ranks - 1)); }

  Operation message_end_of(const Node& call, int rank) {
    const int peer = read_rank(call.at("peer"));
    const std::set<int> ends{rank, peer};
    return operation::MessageEnd{.is_send = call.at("op").as_string() == "send",
                                 .blocks = false,
                                 .group = group_of({ends.begin(), ends.end()}),
                                 .peer = peer > rank ? 1 : 0,
                                 .tag = call.at("tag").as_string(),
                                 .dtype = read_dtype(call.at("dtype")),
                                 .shape = read_shape(call.at("shape")),
                                 .label = std::string(unnamed_tensor)};
  }

  Operation collective_of(const Node& call) {
    std::vector<int> ranks;
    for (const Node& rank : call.at("group").items()) ranks.push_back(read_rank(rank));
    operation::Collective::Outline outline{read_dtype(call.at("dtype")), {}, call.at("detail").as_string()};
    for (const Node& shape : call.at("shapes").items()) outline.shapes.push_back(read_shape(shape));
    const RankCollective made{.kind = collective_named(call.at("op").as_string()).value_or(CollectiveKind::Exchange),
                              .reduction = Placement::partial(parse_reduction(call.at("reduce_op").as_string())),
                              .tag = call.at("tag").as_string(),
                              .name = std::string(unnamed_tensor)};
    return operation::Collective{.group = group_of(ranks), .call = made, .outline = std::move(outline)};
  }

  Program program_;
  std::map<std::vector<int>, std::shared_ptr<const ListedGroup>> groups_;
};

}  // namespace

Program read_recorded_calls(const Node& trace) {
  const std::vector<Node> ranks = trace.items();
  if (ranks.empty()) trace.fail("expected at least one rank");
  TraceReader reader(static_cast<int>(ranks.size()));
  for (int rank = 0; rank < std::ssize(ranks); ++rank) reader.add_rank(rank, ranks[rank].items());
  return std::move(reader).program();
}

}  // namespace shardsim::internal
