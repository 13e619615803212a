#include "sim/input/recorded_calls.hpp"

#include <fmt/format.h>

#include <set>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view unnamed_tensor = "a tensor";

bool is_flagged(const Node& call, std::string_view key) {
  const std::optional<Node> flag = call.find(key);
  return flag && flag->as_bool();
}

std::vector<int64_t> read_amounts(const Node& list, size_t members) {
  std::vector<int64_t> amounts;
  for (const Node& amount : list.items()) amounts.push_back(amount.as_integer(0, INT64_MAX));
  if (amounts.size() != 1 && amounts.size() != members)
    list.fail(fmt::format("expected one number, or one for each of {} members", members));
  return amounts;
}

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
        if (is_flagged(call, "async")) step.outputs = {std::to_string(index)};
      }
      program_.order.push_back({program_.steps.size()});
      program_.steps.push_back(std::move(step));
    }
  }

  Program program() && { return std::move(program_); }

 private:
  Group group_of(const Node& call, const std::vector<int>& ranks) {
    const std::optional<Node> given = call.find("group_name");
    const std::string name = given ? given->as_string() : "";
    std::shared_ptr<const ListedGroup>& group = groups_[{name, ranks}];
    if (!group) {
      const std::string shown = describe_ranks(ranks) + (name.empty() ? "" : fmt::format(" (group {})", name));
      group = std::make_shared<const ListedGroup>(ListedGroup{shown, ranks});
    }
    return group;
  }

  std::vector<int> read_members(const Node& group) const {
    std::vector<int> ranks;
    for (const Node& rank : group.items()) ranks.push_back(read_rank(rank));
    return ranks;
  }

  int read_rank(const Node& node) const { return static_cast<int>(node.as_integer(0, program_.ranks - 1)); }

  Operation message_end_of(const Node& call, int rank) {
    const int peer = read_rank(call.at("peer"));
    const std::set<int> ends{rank, peer};
    const std::optional<Node> group = call.find("group");
    const std::vector<int> members = group ? read_members(*group) : std::vector(ends.begin(), ends.end());
    const auto place = static_cast<int>(std::ranges::find(members, peer) - members.begin());
    if (place == std::ssize(members)) call.fail(fmt::format("rank {} is not in the group", peer));
    const std::optional<Node> batch = call.find("batch");
    return operation::MessageEnd{.is_send = call.at("op").as_string() == "send",
                                 .blocks = false,
                                 .group = group_of(call, members),
                                 .peer = place,
                                 .tag = call.at("tag").as_string(),
                                 .dtype = read_dtype(call.at("dtype")),
                                 .shape = read_shape(call.at("shape")),
                                 .label = std::string(unnamed_tensor),
                                 .batch = batch ? batch->as_string() : ""};
  }

  Operation collective_of(const Node& call) {
    const std::vector<int> ranks = read_members(call.at("group"));
    operation::Collective::Outline outline{read_dtype(call.at("dtype")), {}, call.at("detail").as_string()};
    for (const Node& shape : call.at("shapes").items()) outline.shapes.push_back(read_shape(shape));
    if (const std::optional<Node> sent = call.find("sent")) {
      outline.amounts = Amounts{read_amounts(*sent, ranks.size()), read_amounts(call.at("received"), ranks.size())};
      outline.is_uneven = is_flagged(call, "uneven");
    }
    const RankCollective made{.kind = collective_named(call.at("op").as_string()).value_or(CollectiveKind::Exchange),
                              .reduction = Placement::partial(parse_reduction(call.at("reduce_op").as_string())),
                              .tag = call.at("tag").as_string(),
                              .name = std::string(unnamed_tensor),
                              .is_async = is_flagged(call, "async")};
    return operation::Collective{.group = group_of(call, ranks), .call = made, .outline = std::move(outline)};
  }

  Program program_;
  std::map<std::pair<std::string, std::vector<int>>, std::shared_ptr<const ListedGroup>> groups_;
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
