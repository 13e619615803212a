#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

/// shardsim's C++ interface. This is its only public header; ops, arguments and placements are written as in a
/// scenario file.
namespace shardsim {

/// A request that has no meaning, such as a call that PyTorch refuses. The simulator can still be used.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A step's result is wrong, or its ranks would hang.
class CheckFailed : public std::runtime_error {
 public:
  CheckFailed(std::string kind, const std::string& message) : std::runtime_error(message), kind_(std::move(kind)) {}
  /// A failure kind of the scenario format, such as "value_mismatch".
  const std::string& kind() const { return kind_; }

 private:
  std::string kind_;
};

using Shape = std::vector<int64_t>;

/// Row-major values on the host. Integers are exact up to 2^53.
struct Array {
  Shape shape;
  std::vector<double> values;
  std::string dtype = "float32";
};

/// A number, a bool, a word or a list of integers.
class Arg {
 public:
  using Value = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>>;

  Arg(bool value) : value_(value) {}
  Arg(int value) : value_(int64_t{value}) {}
  Arg(int64_t value) : value_(value) {}
  Arg(double value) : value_(value) {}
  Arg(const char* value) : value_(std::string(value)) {}
  Arg(std::string value) : value_(std::move(value)) {}
  Arg(std::vector<int64_t> values) : value_(std::move(values)) {}
  Arg(std::initializer_list<int64_t> values) : value_(std::vector<int64_t>(values)) {}

  const Value& value() const { return value_; }

 private:
  Value value_;
};

using Args = std::vector<std::pair<std::string, Arg>>;

/// A placed or per-rank tensor of one simulator, which it keeps alive. Immutable, and cheap to copy.
class Tensor {
 public:
  bool is_placed() const;
  /// Of a placed tensor: "[S(0), R]", its whole shape, and its whole value in the mesh copy that `rank` is in.
  std::string placements() const;
  Shape shape() const;
  Array whole(int rank = 0) const;
  /// What `rank` holds.
  Array shard(int rank) const;

  struct Data;

 private:
  friend class Simulator;
  explicit Tensor(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

struct TensorOptions {
  Shape shape;
  /// "S(0), R". Empty for all `R`.
  std::string placements;
  /// The whole value. Empty for random values.
  std::vector<double> data;
  std::string dtype = "float32";
  bool requires_grad = false;
  /// One of the simulator's derived meshes. Empty for the root.
  std::string mesh;
  /// What messages call it.
  std::string name;
};

/// A user's own op, as a function of one rank's operands. To learn its output's shape, it may be called on zeros.
struct Kernel {
  std::string name;
  int operands = 1;
  /// Throws any std::exception to refuse a call.
  std::function<std::vector<Array>(const std::vector<Array>& inputs)> forward;
  /// Rules for one mesh dimension, such as "S(0) -> S(0)", that propagation may choose. Each use is checked.
  std::vector<std::string> rules;
  /// One gradient for each input. If it is empty, no gradient passes.
  std::function<std::vector<Array>(const std::vector<Array>& inputs, const std::vector<Array>& output_grads)> gradient;
};

struct RuleVerdict {
  std::string rule;
  /// "always", "nonempty", "even" or "invalid".
  std::string verdict;
  int trials = 0;
  /// For a claim that does not always hold, its shrunk counterexample, rank by rank.
  std::string explanation;
  /// Whether its verdict is derived for all values, sizes and rank counts.
  bool proved = false;
  /// A rule that holds has one of these: the derivation, or why it is only tested.
  std::string proof{};
  std::string unproved_because{};
};

struct SimulatorOptions {
  Shape mesh_shape;
  std::vector<std::string> mesh_names;
  /// Row-major. Empty for 0, 1, 2, ...
  std::vector<int> ranks;
  /// A scenario's "meshes", as JSON.
  std::string derived_meshes = "{}";
  uint64_t seed = 0;
  /// Off, steps are run and not compared with one device.
  bool checks = true;
};

/// Runs a program one step at a time, with all ranks in this process. Each step is checked before it returns, and
/// throws CheckFailed or InputError. Use one simulator from one thread at a time; separate ones share nothing.
class Simulator {
 public:
  explicit Simulator(const SimulatorOptions& options);

  Tensor tensor(const TensorOptions& options);

  /// An op or any other step of the scenario format: "mm", "redistribute", "to_local", "all_reduce", "send", ...
  /// `rule` forces a rule.
  std::vector<Tensor> step(const std::string& op, const std::vector<Tensor>& inputs, const Args& args = {},
                           const std::string& rule = {});
  /// A step with one result.
  Tensor call(const std::string& op, const std::vector<Tensor>& inputs, const Args& args = {},
              const std::string& rule = {});
  /// That step on the root mesh, for shards of equal shape.
  Tensor from_local(const Tensor& local, const std::string& placements);

  /// The gradient of a placed scalar for each of `leaves`. As in PyTorch, it frees the history of every tensor.
  std::vector<Tensor> backward(const Tensor& loss, const std::vector<Tensor>& leaves);

  /// Only `ranks` take the steps that `body` makes. A step that waits for other ranks is run and checked once they
  /// have taken theirs; `finish` says if they never do.
  void on_ranks(const std::vector<int>& ranks, const std::function<void()>& body);
  /// Throws CheckFailed if any rank is still waiting. Gives the warnings so far, each as "kind: message".
  std::vector<std::string> finish();

  void register_kernel(Kernel kernel);
  /// Decides `claims` for an op whose operands have these shapes, such as "m, k"; with no claims, lists the rules
  /// that hold.
  std::vector<RuleVerdict> check_rules(const std::string& op, const std::vector<std::string>& inputs,
                                       const std::vector<std::string>& claims = {}, const Args& args = {}) const;

  struct State;

 private:
  template <class Values>
  std::vector<Tensor> wrap(const Values& values) const;

  std::shared_ptr<State> state_;
};

struct ScenarioReport {
  bool passed = false;
  /// As `shardsim run` prints them.
  std::string text;
  std::string json;
};

/// Runs the text of a scenario file on the simulator. Throws InputError if any of it is bad input.
ScenarioReport run_scenario(const std::string& json, uint64_t seed = 0);

}  // namespace shardsim
