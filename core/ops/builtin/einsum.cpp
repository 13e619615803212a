#include <map>

#include "core/base/text.hpp"
#include "core/ops/declaration.hpp"

namespace shardsim::internal {
namespace {

bool has_label(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }
bool is_subscript_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Those of `labels` that pass `test`, once each.
std::string labels_that(std::string_view labels, const auto& test) {
  std::string kept;
  for (const char label : labels) {
    if (test(label) && !has_label(kept, label)) kept += label;
  }
  return kept;
}

/// An equation, with one label for each dimension. Those of an ellipsis are the characters from 1 up, from its last
/// dimension back, so that they line up as they broadcast.
class Subscripts {
 public:
  template <class Range>
  Subscripts(const Range& in, const Args& args) : equation_(args.word("equation")) {
    std::string text = replaced(equation_, " ", "");
    const size_t arrow = text.find("->");
    std::string_view left = std::string_view(text).substr(0, arrow);
    if (std::ranges::count(left, ',') + 1 != std::ssize(in)) {
      reject(fmt::format("it has {} operand(s), and the call has {}", std::ranges::count(left, ',') + 1, in.size()));
    }
    for (const auto& operand : in) {
      const std::string_view own = left.substr(0, left.find(','));
      left.remove_prefix(std::min(left.size(), own.size() + 1));
      read_operand(own, operand.ndim());
    }
    if (arrow == std::string::npos) {
      output = labels_that(
          all_, [&](char label) { return is_subscript_letter(label) && std::ranges::count(all_, label) == 1; });
      std::ranges::sort(output);
      output.insert(0, ellipsis_labels(widest_ellipsis_));
    } else {
      read_output(std::string_view(text).substr(arrow + 2));
    }
    summed = labels_that(all_, [&](char label) { return !has_label(output, label); });
  }

  [[noreturn]] void reject(std::string_view cause) const { refuse("einsum of {}: {}", in_quotes(equation_), cause); }

  /// Refuses sizes that do not broadcast.
  std::map<char, int64_t> sizes(Operands in) const {
    std::map<char, int64_t> known;
    for (size_t i = 0; i < in.size(); ++i) {
      for (int d = 0; d < in[i].ndim(); ++d) {
        const char label = operands[i][d];
        const int64_t size = in[i].shape()[d];
        const std::string name = is_subscript_letter(label) ? std::string(1, label) : "the ellipsis";
        if (size != in[i].shape()[static_cast<int>(operands[i].find(label))]) {
          reject(fmt::format("{} is repeated for dimensions of two sizes in shape {}", name, to_string(in[i].shape())));
        }
        int64_t& common = known.try_emplace(label, 1).first->second;
        if (common == 1) common = size;
        if (size != 1 && size != common)
          reject(fmt::format("{} has sizes {} and {}, which do not broadcast", name, common, size));
      }
    }
    return known;
  }

  /// PyTorch multiplies by `bmm` where operands share a summed label, and takes a `sum` over one that they do not.
  template <class Range>
  DType result_dtype(const Range& in) const {
    DType dtype = DType::Bool;
    for (const auto& operand : in) dtype = promote(dtype, operand.dtype());
    bool has_lone_sum = false;
    for (const char label : summed) {
      if (std::ranges::count_if(operands, [&](const std::string& own) { return has_label(own, label); }) == 1) {
        has_lone_sum = true;
      } else if (dtype == DType::Bool ||
                 std::ranges::any_of(in, [&](const auto& one) { return one.dtype() != dtype; })) {
        reject("its operands need one dtype, other than bool");
      }
    }
    return has_lone_sum && !is_floating(dtype) ? DType::Int64 : dtype;
  }

  std::vector<std::string> operands;
  std::string output;
  std::string summed;

 private:
  static std::string ellipsis_labels(int count) {
    std::string labels;
    for (int label = count; label > 0; --label) labels += static_cast<char>(label);
    return labels;
  }

  /// The letters, and where an ellipsis stood among them.
  std::pair<std::string, size_t> split_at_ellipsis(std::string_view text) const {
    std::string letters(text);
    const size_t ellipsis = letters.find("...");
    if (ellipsis != std::string::npos) letters.erase(ellipsis, 3);
    if (!std::ranges::all_of(letters, is_subscript_letter)) {
      reject(fmt::format("{} must be letters, with at most one ellipsis", in_quotes(text)));
    }
    return {letters, ellipsis};
  }

  void read_operand(std::string_view text, int ndim) {
    auto [labels, ellipsis] = split_at_ellipsis(text);
    const int64_t unnamed = ndim - std::ssize(labels);
    if (unnamed < 0 || (unnamed > 0 && ellipsis == std::string::npos)) {
      reject(
          fmt::format("{} does not fit operand {}, which has {} dimension(s)", in_quotes(text), operands.size(), ndim));
    }
    if (unnamed > 0) labels.insert(ellipsis, ellipsis_labels(static_cast<int>(unnamed)));
    widest_ellipsis_ = std::max(widest_ellipsis_, static_cast<int>(unnamed));
    all_ += labels;
    operands.push_back(std::move(labels));
  }

  void read_output(std::string_view text) {
    const auto [letters, ellipsis] = split_at_ellipsis(text);
    for (const char letter : letters) {
      if (!has_label(all_, letter)) reject(fmt::format("the output's {} is in no operand", letter));
      if (std::ranges::count(letters, letter) > 1) reject(fmt::format("the output has {} more than once", letter));
    }
    output = letters;
    if (ellipsis != std::string::npos) output.insert(ellipsis, ellipsis_labels(widest_ellipsis_));
  }

  std::string equation_;
  /// The operands' labels, one after another.
  std::string all_;
  int widest_ellipsis_ = 0;
};

/// A view with one dimension for each distinct label, and none of size 1, since those broadcast.
struct Factor {
  Factor(const Tensor& x, std::string_view given) {
    Dims shape;
    Dims strides;
    for (int d = 0; d < x.ndim(); ++d) {
      if (x.shape()[d] == 1) continue;
      if (!has_label(labels, given[d])) {
        labels += given[d];
        shape.push_back(x.shape()[d]);
        strides.push_back(0);
      }
      strides[dim_with(given[d])] += x.strides()[d];
    }
    tensor = x.strided(shape, strides);
  }

  int dim_with(char label) const { return static_cast<int>(labels.find(label)); }

  /// 1 for a label that it lacks.
  Dims sizes_of(std::string_view wanted) const {
    Dims sizes;
    for (const char label : wanted) sizes.push_back(has_label(labels, label) ? tensor.shape()[dim_with(label)] : 1);
    return sizes;
  }

  /// With a dimension for each of `wanted`, which has all of its own labels.
  Tensor laid_out(std::string_view wanted) const {
    Dims strides;
    for (const char label : wanted) strides.push_back(has_label(labels, label) ? tensor.strides()[dim_with(label)] : 0);
    return tensor.strided(sizes_of(wanted), strides);
  }

  Factor summed_but_for(std::string_view needed) const {
    Dims dims;
    for (const char label : labels) {
      if (!has_label(needed, label)) dims.push_back(dim_with(label));
    }
    return {fold_dims(Fold::Sum, tensor, dims, true), labels};
  }

  Tensor tensor;
  std::string labels;
};

/// One batched matrix product, which sums over the labels that are not `needed`.
Factor product_of_pair(const Factor& first, const Factor& second, const std::string& needed) {
  const Factor a = first.summed_but_for(needed + second.labels);
  const Factor b = second.summed_but_for(needed + first.labels);
  const std::string stack =
      labels_that(a.labels, [&](char c) { return has_label(b.labels, c) && has_label(needed, c); });
  const std::string depth = labels_that(a.labels, [&](char c) { return !has_label(needed, c); });
  const std::string rows = labels_that(a.labels, [&](char c) { return !has_label(b.labels, c); });
  const std::string columns = labels_that(b.labels, [&](char c) { return !has_label(a.labels, c); });
  const auto as_stack = [&](const Factor& x, const std::string& down, const std::string& across) {
    return reshape(x.laid_out(stack + down + across),
                   {product(x.sizes_of(stack)), product(x.sizes_of(down)), product(x.sizes_of(across))});
  };
  const Tensor left = as_stack(a, rows, depth);
  const Tensor right = as_stack(b, depth, columns);
  Dims shape = a.sizes_of(stack + rows);
  for (const int64_t size : b.sizes_of(columns)) shape.push_back(size);
  return {reshape(depth.empty() ? left * right : matrix_product(left, right), shape), stack + rows + columns};
}

/// From left to right, as PyTorch does without opt_einsum. A label of `output` that no factor has gets size 1.
Tensor contracted(const std::vector<Factor>& factors, const std::string& output) {
  Factor result = factors[0];
  for (size_t next = 1; next < factors.size(); ++next) {
    std::string needed = output;
    for (size_t later = next + 1; later < factors.size(); ++later) needed += factors[later].labels;
    result = product_of_pair(result, factors[next], needed);
  }
  return result.summed_but_for(output).laid_out(output);
}

Tensor einsum(Operands in, const Args& args) {
  const Subscripts subscripts(in, args);
  subscripts.sizes(in);
  const DType dtype = subscripts.result_dtype(in);
  std::vector<Factor> factors;
  factors.reserve(in.size());
  for (size_t i = 0; i < in.size(); ++i) factors.emplace_back(cast(in[i], compute_type(dtype)), subscripts.operands[i]);
  return cast(contracted(factors, subscripts.output), dtype);
}

Tensor einsum_gradient(const GradientCall& call, size_t input) {
  const Subscripts subscripts(call.inputs, call.args);
  const Tensor grad = widened(call.output_grads[0]);
  std::vector<Factor> factors{{grad, subscripts.output}};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (i != input) factors.emplace_back(cast(call.inputs[i], grad.dtype()), subscripts.operands[i]);
  }
  const Tensor& x = call.inputs[input];
  const Tensor found = contracted(factors, Factor(x, subscripts.operands[input]).labels);
  // It is the same all along a label that only this operand has, and zero off a diagonal.
  Tensor result = zeros(x.shape(), found);
  copy_into(Factor(result, subscripts.operands[input]).tensor, found);
  return result;
}

Expr einsum_formula(const Exprs& in, const Args& args) {
  const Subscripts subscripts(in, args);
  const DType dtype = subscripts.result_dtype(in);
  const std::string labels = subscripts.output + subscripts.summed;
  const auto ndim = static_cast<int>(labels.size());
  std::optional<Expr> terms;
  for (size_t i = 0; i < in.size(); ++i) {
    const std::string& own = subscripts.operands[i];
    Dims targets;
    for (const char label : own) {
      if (std::ranges::count(own, label) > 1) require_whole(in[i], {targets.size()});
      targets.push_back(static_cast<int64_t>(labels.find(label)));
    }
    const Expr factor = arranged(converted(in[i], dtype), targets, ndim);
    terms = terms ? *terms * factor : factor;
  }
  return sum(terms.value(), dims_between(static_cast<int>(subscripts.output.size()), ndim));
}

int64_t terms_in_einsum(const RuleCall& call) {
  const Subscripts subscripts(call.inputs, call.args);
  double count = 1;
  for (const auto& [label, size] : subscripts.sizes(call.inputs)) {
    if (has_label(subscripts.summed, label)) count *= static_cast<double>(size);
  }
  return static_cast<int64_t>(std::min(count, static_cast<double>(limits::elements)));
}

}  // namespace

void declare_einsum(Catalog& catalog) {
  catalog.add("einsum(str equation, Tensor... tensors) like b,q,d b,k,d equation=bqd,bkd->bqk")
      .forward(einsum)
      .formula(einsum_formula)
      .gradient(einsum_gradient)
      .reduction_length(terms_in_einsum);
}

}  // namespace shardsim::internal
