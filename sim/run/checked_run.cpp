#include "sim/run/checked_run.hpp"

namespace shardsim::internal {

CheckedRun::CheckedRun(int ranks, const std::optional<Mesh>& root, Backend& backend, const RunSettings& settings,
                       bool checks_values, Hearing hearing)
    : has_data_(!settings.shapes_only),
      engine_(ranks, backend, settings, settings.reference ? Comparison::WithOneDevice : Comparison::None),
      checker_(engine_, root, settings, log_, hearing),
      advisor_(checker_, log_),
      lowering_(engine_.code(), !checks_values ? nullptr
                                : has_data_    ? static_cast<Observer*>(&checker_)
                                               : &advisor_),
      steps_(engine_, lowering_, *this, has_data_) {}

void CheckedRun::begin_step(StepLabel label) {
  engine_.code().step = static_cast<int>(log_.steps.size());
  log_.steps.push_back(std::move(label));
}

Value CheckedRun::load(const TensorDeclaration& tensor, uint64_t seed) {
  Value value = steps_.load(tensor, seed);
  checker_.loaded(value, tensor.fill);
  return value;
}

void CheckedRun::run(bool complete) {
  const Code& code = engine_.code();
  const auto communicates = [](const Instruction& one) {
    return one.collective() != nullptr || one.as<Post>() != nullptr;
  };
  if (std::ranges::any_of(code.instructions, communicates)) {
    OrderFindings order = check_order(code, log_.steps, complete, transport_);
    for (Warning& warning : order.warnings) log_.warn(std::move(warning));
    if (order.failure) return log_.fail_first(std::move(*order.failure));
  }
  if (!has_data_) return;
  const std::optional<RefusedStep> refused = engine_.run([this] { return log_.first_fatal_step(); });
  if (!refused) return;
  const bool follows_failure = log_.first_fatal_step() < refused->step;
  if (!engine_.from_first_process(follows_failure ? "yes" : "", "the end of a program").empty()) return;
  if (!refused->is_fault) throw StepRefusal(refused->step, refused->cause);
  log_.fail(FindingsLog::start_of(refused->step), FailureKind::ValueMismatch, "the call is refused: " + refused->cause,
            true);
}

bool CheckedRun::catch_up() {
  run(false);
  return !log_.has_fatal_failure();
}

void CheckedRun::drop_finished_steps() {
  if (engine_.is_waiting()) return;
  engine_.discard_code();
  log_.steps.clear();
}

}  // namespace shardsim::internal
