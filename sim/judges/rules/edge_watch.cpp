#include "sim/judges/rules/edge_watch.hpp"

#include "core/ops/dimensions.hpp"
#include "core/tensor/functors/all.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal::rules {
namespace {

using functors::Edges;
using EdgeFunction = Edges (*)(const double* operands);

template <class F, size_t... I>
constexpr EdgeFunction edge_function(std::index_sequence<I...> /*operands*/) {
  if constexpr (requires { &F::edges; }) {
    return [](const double* operands) { return F::edges(operands[I]...); };
  } else {
    return nullptr;
  }
}

template <class... F>
constexpr auto edge_functions_of(functors::List<F...> /*list*/) {
  return std::array{edge_function<F>(std::make_index_sequence<functors::arity<F>>{})...};
}

constexpr auto edge_functions = edge_functions_of(Functors{});
constexpr int copy_functor = functor_id<functors::Copy>;
/// These stand for the launch in the key of a site that no kernel shows.
constexpr int cut_launch = -1;
constexpr int logic_launch = -2;

EdgeFunction edges_of(const MapCall& call) {
  if (call.functor != copy_functor) return edge_functions[call.functor];
  const DType from = call.inputs[0].dtype;
  const DType to = call.output.dtype;
  if (call.inputs[0].data == nullptr || is_floating(to) || from == DType::Bool) return nullptr;
  if (to == DType::Bool) return edge_functions[functor_id<functors::LogicalNot>];
  return is_floating(from) ? edge_functions[functor_id<functors::Trunc>] : nullptr;
}

/// Runs `call` in float64, into `numbers`.
void map_into(MapCall call, Numbers& numbers) {
  numbers.resize(call.extent.count);
  call.compute = call.output.dtype = DType::Float64;
  call.output.data = reinterpret_cast<std::byte*>(numbers.data());
  int64_t stride = 1;
  for (int d = call.extent.ndim - 1; d >= 0; stride *= call.extent.sizes[d--]) call.output.strides[d] = stride;
  serial_host()->map(call);
}

/// The integer arguments, as PyTorch names them, past which a longer operand is treated differently.
constexpr auto cut_names =
    std::to_array<std::string_view>({"start", "end", "step", "index", "k", "shifts", "split_size", "chunks"});

/// The size that item `item` of a cutting argument counts in.
int64_t extent_for(Operands operands, const Args& args, size_t item) {
  const Tensor x = at_least_1d(operands[0]);
  if (args.has("dim")) return x.shape()[dim_arg(x, args)];
  if (args.has("dims") && item < args.integers("dims").size()) {
    return x.shape()[dim_of(x.shape(), args.integers("dims")[item])];
  }
  return x.numel();
}

bool is_higher(const Meeting& a, const Meeting& b) {
  return a.margin() != b.margin() ? a.margin() > b.margin() : a.rise_over(b) > 0;
}

}  // namespace

void Reading::add(const Meeting& meeting) {
  if (!is_present || is_higher(lowest, meeting)) lowest = meeting;
  if (!is_present || is_higher(meeting, highest)) highest = meeting;
  touches = touches || meeting.subject == meeting.bound;
  is_present = true;
}

void Reading::add(const Reading& other) {
  if (!other.is_present) return;
  add(other.lowest);
  add(other.highest);
  touches = touches || other.touches;
}

bool Reading::answers(EdgeKind kind, bool answer) const {
  if (kind == EdgeKind::Equal) return answer ? touches : is_below() || is_above();
  if (kind == EdgeKind::Under) return answer ? is_below() : touches || is_above();
  return answer ? is_above() : touches || is_below();
}

std::optional<Readings> EdgeWatch::observe(const SizeCase& size_case, const Point& point) {
  ++runs_;
  readings_.assign(sites_.size(), {});
  has_wrapped_ = false;
  try {
    if (problem_.inner_calls) {
      watch_kernel(tensors_at(problem_, size_case, point));
    } else {
      auto place = trial_op_.places().begin();
      const auto watched = [&](const Op& op, Operands operands, const Args& args) {
        return watch_call(*place++, op, operands, args);
      };
      trial_op_.run_through(tensors_at(problem_, size_case, point, this), watched);
    }
  } catch (const Refusal&) {
    place_ = nullptr;  // What came before the refusal still shows the way.
  }
  return has_wrapped_ ? std::nullopt : std::optional(std::move(readings_));
}

Tensors EdgeWatch::watch_call(const std::string& place, const Op& op, Operands operands, const Args& args) {
  place_ = &place;
  launches_.clear();
  // A built-in op keeps its own curves in range, and ordinary trials cover those of one that stands alone.
  reads_bends_ = op.pointwise && problem_.is_made_of_calls();
  work_ += 256 + operands[0].numel();
  Tensors results = op.forward(operands, args);
  read_cuts(op, operands, args);
  if (!results.empty()) read_logic(op, results[0]);
  place_ = nullptr;
  return results;
}

void EdgeWatch::watch_kernel(Operands inputs) {
  // A call in an interpreter takes about as long as this many elements.
  constexpr int64_t work_of_a_call = 1 << 13;
  std::map<std::string, int> counts;
  for (InnerCall& call : problem_.inner_calls(inputs)) {
    work_ += work_of_a_call;
    const std::string place = fmt::format("{} (its call {} in the kernel)", call.op->name, ++counts[call.op->name]);
    for (Tensor& operand : call.operands) operand = to_device(operand, this);
    try {
      watch_call(place, *call.op, call.operands, call.args);
    } catch (const Refusal&) {
      place_ = nullptr;  // The kernel's library takes more than the built-in op does.
    }
  }
}

void EdgeWatch::map(const MapCall& call) {
  work_ += 64 + call.extent.count;
  if (place_ != nullptr) {
    read_edges(call);
    has_wrapped_ = has_wrapped_ || wraps(call);
  }
  HostRelay::map(call);
}

void EdgeWatch::matmul(const MatmulCall& call) {
  work_ += call.batch * call.rows * call.depth * call.columns / 16;
  HostRelay::matmul(call);
}

bool EdgeWatch::is_spent() const {
  // However large its tensors, an op of a few edges gets the runs that solving them takes.
  return work_ > 1 << 27 && (runs_ > 600 || runs_ * std::ssize(sites_) > 1 << 14);
}

bool EdgeWatch::wraps(const MapCall& call) {
  const DType dtype = call.output.dtype;
  const bool keeps_values =
      call.functor == copy_functor && (call.inputs[0].data == nullptr || promote(call.inputs[0].dtype, dtype) == dtype);
  if (facts_of(dtype).category != Category::Integer || keeps_values) return false;
  map_into(call, operands_[0]);
  const double most = static_cast<double>(facts_of(dtype).highest) + 1;
  const auto least = static_cast<double>(facts_of(dtype).lowest);
  return std::ranges::any_of(operands_[0], [&](double value) {
    return std::abs(value) > most || (is_small_integer(dtype) && (value >= most || value < least));
  });
}

void EdgeWatch::read_edges(const MapCall& call) {
  const EdgeFunction edges = edges_of(call);
  if (edges == nullptr) return;
  std::array<double, most_map_inputs> operands{};
  const Edges kinds = edges(operands.data());
  if (kinds[0].kind == EdgeKind::Bend && !reads_bends_) return;
  for (int i = 0; i < call.input_count; ++i) {
    MapCall copy = call;
    copy.functor = copy_functor;
    copy.input_count = 1;
    copy.inputs[0] = call.inputs[i];
    map_into(copy, operands_[i]);
  }
  std::array<Reading, kinds.size()> found;
  for (int64_t element = 0; element < call.extent.count; ++element) {
    for (int i = 0; i < call.input_count; ++i) operands[i] = operands_[i][element];
    const Edges at = edges(operands.data());
    for (size_t slot = 0; slot < at.size(); ++slot) {
      // No finite value lies beyond an infinite bound.
      if (at[slot].kind == EdgeKind::None || std::isnan(at[slot].subject) || !std::isfinite(at[slot].bound)) continue;
      found[slot].add(Meeting{std::clamp(at[slot].subject, -0x1p1023, 0x1p1023), at[slot].bound});
    }
  }
  const int launch = launches_[call.functor]++ * static_cast<int>(edge_functions.size()) + call.functor;
  for (int slot = 0; slot < std::ssize(found); ++slot) {
    if (!found[slot].is_present || (kinds[slot].kind == EdgeKind::Bend && !reads_bends_)) continue;
    reading_for(launch, slot, kinds[slot].kind) = found[slot];
  }
}

void EdgeWatch::read_cuts(const Op& op, Operands operands, const Args& args) {
  int slot = 0;
  for (const auto& [name, value] : args.entries()) {
    if (std::ranges::count(cut_names, name) == 0 || op.pointwise) continue;
    const auto* const list = std::get_if<Integers>(&value);
    const Integers positions = list != nullptr ? *list : Integers{args.integer(name)};
    for (size_t item = 0; item < positions.size(); ++item, ++slot) {
      const double position = std::abs(static_cast<double>(positions[item]));
      // PyTorch writes "to the end" as the largest integer, and no tensor is that long.
      if (position >= static_cast<double>(limits::elements)) continue;
      const Meeting meeting{static_cast<double>(extent_for(operands, args, item)), position};
      reading_for(cut_launch, slot, EdgeKind::Over, name).add(meeting);
    }
  }
}

/// These join truth values as `logical_and` does, with kernels that cannot tell them from numbers.
void EdgeWatch::read_logic(const Op& op, const Tensor& result) {
  if (result.dtype() != DType::Bool || (op.name != "any" && op.name != "all" && op.name != "mul")) return;
  Reading& logic = reading_for(logic_launch, 0, EdgeKind::Logic);
  const Tensor answers = contiguous(result);
  for (const bool answer : std::span(answers.data<bool>(), answers.numel())) {
    const functors::Edge edge = functors::logic(answer);
    logic.add(Meeting{edge.subject, edge.bound});
  }
}

Reading& EdgeWatch::reading_for(int launch, int slot, EdgeKind kind, std::string_view cut) {
  const auto [entry, is_new] = site_numbers_.try_emplace({*place_, launch, slot}, sites_.size());
  if (is_new) sites_.push_back({kind, *place_, std::string(cut)});
  readings_.resize(sites_.size());
  return readings_[entry->second];
}

}  // namespace shardsim::internal::rules
