#include "sim/judges/order/order_check.hpp"

#include "core/lower/rank_collective.hpp"
#include "tests/support/catch.hpp"

using namespace shardsim::internal;

namespace {

/// Code written by hand, on a mesh of "dp" and "tp". Each call is one step, on the next line.
class Script {
 public:
  explicit Script(const Dims& shape) : mesh_(shape, {"dp", "tp"}), world_(mesh_.size()), code_(world_) {}

  /// The ranks in [begin, end) make the calls that follow.
  Script& on(int begin, int end) {
    code_.ranks = world_.where([&](int rank) { return begin <= rank && rank < end; });
    return *this;
  }
  Script& next_iteration() {
    ++iteration_;
    return *this;
  }
  Script& reduce(int dim, const std::string& name, int64_t size = 4, const std::string& tag = "",
                 Reduction reduction = Reduction::Sum) {
    begin_step(name);
    const RankCollective call{.kind = CollectiveKind::AllReduce,
                              .groups = world_.groups(mesh_, {dim}),
                              .reduction = Placement::partial(reduction),
                              .tag = tag,
                              .name = name};
    emit_collective(code_, call, code_.make(DType::Float32, world_.uniform({size})));
    return *this;
  }
  /// Sends to the next rank, or receives from the one before, round the ring.
  Script& post(bool is_send, int64_t size = 4) {
    begin_step(is_send ? "send" : "recv");
    ByRank peers(0, world_.size());
    for (int rank = 0; rank < world_.size(); ++rank)
      peers.set(rank, (rank + world_.size() + (is_send ? 1 : -1)) % world_.size());
    posted_.push_back(std::make_shared<Message>(
        Message{is_send, peers, {}, world_.groups(mesh_, {0, 1}), DType::Float32, world_.uniform({size})}));
    code_.post(posted_.back(), {});
    return *this;
  }
  Script& wait() {
    for (const std::shared_ptr<Message>& message : std::exchange(posted_, {})) code_.emit(Wait{message}, {}, {});
    return *this;
  }

  /// The failure and the warnings, each as "kind: message".
  std::string found(bool complete = true) const {
    const OrderFindings findings = check_order(code_, steps_, complete);
    std::string text =
        findings.failure ? std::string(name_of(findings.failure->kind)) + ": " + findings.failure->message : "";
    for (const Warning& warning : findings.warnings)
      text += std::string(name_of(warning.kind)) + ": " + warning.message;
    return text;
  }

 private:
  void begin_step(const std::string& name) {
    code_.step = static_cast<int>(steps_.size());
    steps_.push_back({name, {"script", code_.step + 1}, iteration_});
  }

  Mesh mesh_;
  World world_;
  Code code_;
  std::vector<StepLabel> steps_;
  std::vector<std::shared_ptr<Message>> posted_;
  int iteration_ = 0;
};

constexpr int dp = 0;
constexpr int tp = 1;
constexpr bool sends = true;
constexpr bool receives = false;

}  // namespace

TEST_CASE("orders that differ but are safe pass") {
  CHECK(Script({2, 2}).reduce(dp, "a").reduce(tp, "b").found().empty());
  CHECK(
      Script({2, 2}).on(0, 2).reduce(tp, "b").reduce(dp, "a").on(2, 4).reduce(dp, "a").reduce(tp, "b").found().empty());
}

TEST_CASE("a mismatch names the ranks and what each side was sending") {
  CHECK_THAT(Script({1, 8}).on(0, 6).reduce(tp, "a").on(6, 8).reduce(tp, "a", 5).found(),
             mentions("collective_mismatch") && mentions("shape") &&
                 mentions("ranks 0-5: all_reduce (sum) over tp of a (float32 [4]) (at a, line 1)") &&
                 mentions("float32 [5]"));
  CHECK_THAT(Script({1, 2}).on(0, 1).reduce(tp, "a").on(1, 2).reduce(tp, "a", 4, "", Reduction::Max).found(),
             mentions("disagree in reduction"));
  CHECK_THAT(Script({1, 2}).on(0, 1).reduce(tp, "a", 4, "x").on(1, 2).reduce(tp, "a", 4, "y").found(),
             mentions("disagree in tag"));
  CHECK_THAT(Script({1, 2}).on(0, 1).post(sends).wait().on(1, 2).post(receives, 5).wait().found(),
             mentions("a send and its recv disagree in shape"));
}

TEST_CASE("names in another order are a mismatch, and other names a warning") {
  const auto meet = [](const std::string& ours, const std::string& theirs, const std::string& tag = "") {
    Script script({1, 2});
    for (const char name : ours) script.on(0, 1).reduce(tp, {name}, 4, tag);
    for (const char name : theirs) script.on(1, 2).reduce(tp, {name}, 4, tag);
    return script.found();
  };
  CHECK_THAT(meet("ab", "ba"), mentions("collective_mismatch") && mentions("line 1"));
  CHECK_THAT(meet("xabc", "ybca"), mentions("collective_mismatch") && mentions("line 2"));
  CHECK_THAT(meet("ab", "bc"), mentions("names_differ") && !mentions("collective_mismatch"));
  CHECK(meet("ab", "ba", "tied").empty());
}

TEST_CASE("a deadlock shows who waits for whom") {
  Script skipping({1, 4});
  skipping.on(0, 3).reduce(tp, "a");
  CHECK_THAT(skipping.found(), mentions("deadlock: rank 3 has finished") && mentions("ranks 0-2 wait for rank 3"));
  CHECK(skipping.found(false).empty());

  Script crossed({2, 2});
  for (int rank = 0; rank < 4; ++rank) {
    const int first = rank == 0 || rank == 3 ? dp : tp;
    crossed.on(rank, rank + 1).reduce(first, "a").reduce(1 - first, "a");
  }
  CHECK_THAT(crossed.found(), mentions("cycle: 0 -> 2 -> 3 -> 1 -> 0"));
  CHECK_THAT(Script({1, 2}).post(sends).wait().post(receives).wait().found(), mentions("cycle: 0 -> 1 -> 0"));
  CHECK_THAT(Script({1, 2}).on(0, 1).post(sends).found(), mentions("deadlock") && mentions("never posted"));
  CHECK_THAT(Script({1, 2}).post(sends).post(receives).wait().found(),
             mentions("may_hang_on_nccl") && !mentions("deadlock"));
}

TEST_CASE("a blocking chain of sends is checked on many ranks") {
  constexpr int ranks = 16384;
  CHECK(Script({1, ranks}).on(1, ranks).post(receives).wait().on(0, ranks - 1).post(sends).wait().found().empty());
  CHECK_THAT(Script({1, ranks}).post(receives).wait().post(sends).wait().found(), mentions("16376 more wait in turn"));
}

TEST_CASE("an iteration that departs from the first warns") {
  Script script({1, 2});
  script.reduce(tp, "a").reduce(tp, "b").next_iteration().reduce(tp, "a");
  CHECK(script.found(false).empty());
  CHECK_THAT(script.found(), mentions("order_changed") && mentions("no further call"));
  CHECK(script.reduce(tp, "b").found().empty());
  CHECK_THAT(script.next_iteration().reduce(tp, "b").reduce(tp, "a").found(), mentions("call 1 of iteration 2"));
  CHECK_THAT(Script({1, 2}).reduce(tp, "a", 4).next_iteration().reduce(tp, "a", 5).found(), mentions("order_changed"));
}
