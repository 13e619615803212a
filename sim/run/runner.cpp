#include "sim/run/runner.hpp"

#include <mutex>
#include <new>
#include <variant>

#include "core/base/text.hpp"
#include "sim/input/scenario.hpp"
#include "sim/run/processes.hpp"
#include "sim/runtime/threads.hpp"

namespace shardsim::internal {
namespace {

/// A result, or why there is none.
using Attempt = std::variant<std::string, ScenarioResult>;

/// Blames the whole scenario for whatever its parts did not place.
ScenarioResult run_or_blame(const NamedScenario& input, Backend& backend, const ScenarioSettings& settings,
                            const DecidedRules& decided) {
  try {
    return run_scenario(read_scenario(input.node, input.name, {.moves = !settings.program_only}), backend, settings,
                        decided);
  } catch (const InputError&) {
    throw;
  } catch (const BackendError&) {
    throw;
  } catch (const Refusal& refusal) {
    input.node.fail(refusal.what());
  } catch (const std::bad_alloc&) {
    // The other processes would go on without this one.
    if (backend.process_count() > 1) throw BackendError(fmt::format("process {} is out of memory", backend.process()));
    input.node.fail("out of memory; use smaller shapes, or --shapes-only");
  } catch (const std::exception& error) {
    input.node.fail(fmt::format("internal error, which is a bug in shardsim: {}", error.what()));
  }
}

/// Counts each part once, though a scenario may be tried twice.
class Progress {
 public:
  Progress(const Inputs& inputs, const ProgressListener& listener) : listener_(listener) {
    for (const NamedScenario& input : inputs.scenarios) {
      const std::optional<Node> rules = input.node.is_object() ? input.node.find("rules") : std::nullopt;
      total_ += left_.emplace_back(1 + (rules ? std::ssize(rules->items()) : 0));
    }
    if (listener_ && total_ > 0) listener_(0, total_);
  }

  void advance(int64_t scenario, int64_t parts) {
    const std::lock_guard lock(mutex_);
    parts = std::min(parts, left_[scenario]);
    left_[scenario] -= parts;
    done_ += parts;
    if (listener_) listener_(done_, total_);
  }

 private:
  const ProgressListener& listener_;
  std::mutex mutex_;
  std::vector<int64_t> left_;
  int64_t done_ = 0;
  int64_t total_ = 0;
};

void keep_matching(Inputs& inputs, std::string_view filter) {
  if (inputs.scenarios.empty()) return;
  std::erase_if(inputs.scenarios, [&](const auto& input) { return input.name.find(filter) == std::string::npos; });
  if (inputs.scenarios.empty()) {
    inputs.errors.push_back(fmt::format("--filter: no scenario has {} in its name", in_quotes(filter)));
  }
}

}  // namespace

Report run_scenarios(Inputs inputs, std::string_view filter, Backend& backend, ScenarioSettings settings,
                     const ProgressListener& listener) {
  keep_matching(inputs, filter);
  Progress progress(inputs, listener);
  std::vector<DecidedRules> decided(inputs.scenarios.size());
  if (backend.process_count() > 1) {
    settings = agree_on_inputs(inputs, backend, settings);
    decided = decide_rules_apart(inputs, backend, settings);
  }
  const int64_t count = std::ssize(inputs.scenarios);
  std::vector<Attempt> attempts(count);
  const auto attempt = [&](int64_t i, ScenarioSettings own) {
    own.after_rule_entry = [&] { progress.advance(i, 1); };
    try {
      attempts[i] = run_or_blame(inputs.scenarios[i], backend, own, decided[i]);
      progress.advance(i, INT64_MAX);
    } catch (const InputError& error) {
      attempts[i] = error.what();
    }
  };

  // Side by side, each gets its share of the memory. One that is refused, or that it does not do for, runs again below,
  // alone and with all of it.
  if (count > 1 && allows_parallel_work(backend) && thread_count() > 1) {
    ScenarioSettings share = settings;
    share.run.max_memory /= static_cast<double>(std::min<int64_t>(count, thread_count()));
    parallel_for(count, [&](int64_t i) {
      attempt(i, share);
      const auto* result = std::get_if<ScenarioResult>(&attempts[i]);
      if (result != nullptr && result->lacked_memory) attempts[i] = std::string();
    });
  }

  Report report{backend.name(), settings.run.seed, {}, std::move(inputs.errors)};
  for (int64_t i = 0; i < count; ++i) {
    if (std::holds_alternative<std::string>(attempts[i])) attempt(i, settings);
    if (auto* result = std::get_if<ScenarioResult>(&attempts[i])) {
      report.scenarios.push_back(std::move(*result));
    } else {
      report.errors.push_back(std::get<std::string>(std::move(attempts[i])));
    }
  }
  return report;
}

}  // namespace shardsim::internal
