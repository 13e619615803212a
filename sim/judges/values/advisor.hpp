#pragma once

#include <map>
#include <set>

#include "core/lower/lowering.hpp"
#include "sim/judges/findings_log.hpp"

namespace shardsim::internal {

/// Warns of communication that a program could do without, and passes everything on to another observer.
class Advisor final : public Observer {
 public:
  Advisor(Observer& next, FindingsLog& log) : next_(next), log_(log) {}

  void computed(const Recorded& call, bool rule_was_forced) override;
  void moved(const Value& from, const Value& to, double bytes) override;
  void declared(const Value& value) override { next_.declared(value); }
  void differentiated(std::shared_ptr<TrueGradients> gradients) override { next_.differentiated(std::move(gradients)); }
  void dropped_gradient(const std::string& name, int receiver, int sender) override {
    next_.dropped_gradient(name, receiver, sender);
  }
  void drew_by_rank() override { next_.drew_by_rank(); }

 private:
  struct Move {
    Spec from;
    size_t step;
    double bytes;
  };

  /// Once for each line of the file, however often it runs.
  void advise(WarningKind kind, const std::string& message);

  Observer& next_;
  FindingsLog& log_;
  /// By the value that each move gave.
  std::map<Value, Move> moves_;
  /// The mesh dimensions along which a value's Partial has been reduced.
  std::set<std::pair<Value, int>> reduced_;
  std::set<std::pair<WarningKind, int>> advised_;
};

}  // namespace shardsim::internal
