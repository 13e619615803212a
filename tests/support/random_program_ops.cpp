// Random calls of each family of ops.

#include "core/ops/registry.hpp"
#include "tests/support/random_program_builder.hpp"

namespace shardsim::internal::generated {
namespace {

std::string one_of(Builder& b, const std::vector<std::string>& choices) { return b.random.pick(choices); }
std::string flag(Builder& b) { return one_of(b, {"true", "false"}); }
std::string number(Builder& b) { return one_of(b, {"2", "-1", "0.5", "-1.5", "0", "3"}); }
std::string between(Builder& b, int64_t low, int64_t high) { return std::to_string(b.random.between(low, high)); }
int dim_of(Builder& b, const Variable& x) { return static_cast<int>(b.random.below(x.value.ndim())); }
std::string signed_dim(Builder& b, const Variable& x) { return between(b, -x.value.ndim(), x.value.ndim() - 1); }

std::string some_dims(Builder& b, const Variable& x) {
  Dims dims{dim_of(b, x)};
  for (int dim = 0; dim < x.value.ndim(); ++dim) {
    if (!dims.contains(dim) && b.random.one_in(3)) dims.push_back(dim);
  }
  return to_string(dims);
}

Dims resized(Dims shape, int dim, int64_t size) {
  shape[dim] = size;
  return shape;
}

Variable broadcastable(Builder& b, Dims shape, DType dtype) {
  if (!shape.empty() && b.random.one_in(4)) shape.erase(0);
  for (int64_t& size : shape) size = b.random.one_in(6) ? 1 : size;
  return b.operand(shape, dtype);
}

OpCall unary(Builder& b) {
  const Variable x = b.any(0, false);
  const std::vector<OpCall> with_arguments{
      {"leaky_relu", {x}, {{"negative_slope", number(b)}}},
      {"threshold", {x}, {{"threshold", number(b)}, {"value", number(b)}}},
      {"gelu", {x}, {{"approximate", json_quote(one_of(b, {"none", "tanh"}))}}},
      {"clamp", {x}, {{"min", number(b)}, {"max", number(b)}}},
      {"to", {x}, {{"dtype", json_quote(one_of(b, {"float32", "float64", "bfloat16", "int64", "bool"}))}}},
      {"full_like", {x}, {{"fill_value", number(b)}}},
      {"pow", {x}, {{"exponent", one_of(b, {"2", "3", "1", "0"})}}},
      {one_of(b, {"add", "sub", "mul", "div", "remainder", "ge"}), {x}, {{"other", number(b)}}}};
  if (b.random.one_in(2)) return b.random.pick(with_arguments);
  return {one_of(b, {"abs",        "neg",    "sign",        "relu",  "silu",     "softplus",   "sigmoid",
                     "tanh",       "exp",    "expm1",       "log",   "log1p",    "sqrt",       "rsqrt",
                     "reciprocal", "square", "sin",         "cos",   "erf",      "floor",      "ceil",
                     "round",      "trunc",  "logical_not", "clone", "detach",   "zeros_like", "ones_like",
                     "exp2",       "log2",   "logsigmoid",  "isnan", "isfinite", "nan_to_num"}),
          {x}};
}

OpCall nary(Builder& b) {
  const Variable x = b.any(0, false);
  const Variable y = broadcastable(b, x.shape(), b.random.one_in(8) ? b.float_dtype() : x.dtype());
  switch (b.random.below(9)) {
    case 0:
      return {"where", {broadcastable(b, x.shape(), DType::Bool), x, y}};
    case 1:
      return {"masked_fill", {x, broadcastable(b, x.shape(), DType::Bool)}, {{"value", number(b)}}};
    case 2:
      return {one_of(b, {"lerp", "addcmul", "addcdiv"}), {x, y, broadcastable(b, x.shape(), x.dtype())}};
    case 3:
      return {one_of(b, {"add", "sub"}), {y, x}, {{"alpha", number(b)}}};
    case 4:
      return {one_of(b, {"eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or"}), {x, y}};
    default:
      return {one_of(b, {"add", "sub", "mul", "mul", "div", "pow", "remainder", "maximum", "minimum"}), {x, y}};
  }
}

OpCall reduction(Builder& b) {
  const Variable x = b.any(1, false);
  return b.random.pick(std::vector<OpCall>{
      {one_of(b, {"sum", "mean", "prod", "max", "min", "argmax", "argmin", "var", "any", "linalg_vector_norm"}), {x}},
      {one_of(b, {"sum", "mean", "amax", "amin", "logsumexp"}), {x}, {{"dim", some_dims(b, x)}, {"keepdim", flag(b)}}},
      {one_of(b, {"prod", "max", "min", "argmax", "argmin", "any", "all"}),
       {x},
       {{"dim", signed_dim(b, x)}, {"keepdim", flag(b)}}},
      {one_of(b, {"var", "std"}), {x}, {{"dim", some_dims(b, x)}, {"correction", between(b, 0, 1)}}},
      {"linalg_vector_norm",
       {x},
       {{"dim", some_dims(b, x)}, {"ord", one_of(b, {"2", "1", "0", "3", "-1", R"("inf")", R"("-inf")"})}}},
      {one_of(b, {"cumsum", "cumprod", "softmax", "log_softmax", "sort", "argsort"}), {x}, {{"dim", signed_dim(b, x)}}},
      {"topk", {x}, {{"k", between(b, 1, 3)}, {"dim", signed_dim(b, x)}, {"largest", flag(b)}}}});
}

OpCall matrix_product(Builder& b) {
  const Variable x = b.any(1, false);
  const int ndim = x.value.ndim();
  const int64_t inner = x.shape().back();
  const int64_t columns = b.size();
  const auto operand = [&](const Dims& shape) { return b.operand(shape, x.dtype()); };
  switch (b.random.below(5)) {
    case 0:
      return {"linear", {x, operand({columns, inner}), operand({columns})}};
    case 1:
      return {ndim == 1 ? "dot" : "matmul", {x, operand({inner})}};
    case 2:
      return {ndim == 3 ? "bmm" : "matmul", {x, operand({x.shape()[0], inner, columns})}};
    case 3:
      return {"addmm",
              {broadcastable(b, {x.shape()[0], columns}, x.dtype()), x, operand({inner, columns})},
              {{"beta", number(b)}, {"alpha", number(b)}}};
    default:
      return {ndim == 2 ? "mm" : "matmul", {x, operand({inner, columns})}};
  }
}

OpCall normalization(Builder& b) {
  const Variable x = b.any(1, true);
  Dims shape = x.shape();
  while (shape.size() > 1 && !b.random.one_in(4)) shape.erase(0);
  OpCall call{one_of(b, {"layer_norm", "rms_norm"}), {x}, {{"normalized_shape", to_string(shape)}}};
  for (int64_t left = b.random.below(builtin(call.op).most_operands); left > 0; --left) {
    call.inputs.push_back(b.operand(shape, x.dtype()));
  }
  return call;
}

OpCall loss(Builder& b) {
  const Variable x = b.any(1, true);
  OpCall call{one_of(b, {"cross_entropy", "cross_entropy", "nll_loss", "mse_loss"}),
              {x},
              {{"reduction", json_quote(one_of(b, {"mean", "sum", "none"}))}}};
  if (call.op == "mse_loss") return {call.op, {x, b.operand(x.shape(), x.dtype())}, call.args};
  const int class_dim = x.value.ndim() > 1 ? 1 : 0;
  const int64_t classes = x.shape()[class_dim];
  Dims rows = x.shape();
  rows.erase(class_dim);
  call.inputs.push_back(b.leaf(rows, DType::Int64, {.bound = classes}));
  if (b.random.one_in(2)) call.inputs.push_back(b.operand({classes}, x.dtype()));
  if (b.random.one_in(2)) call.args.emplace_back("ignore_index", between(b, 0, classes));
  if (call.op == "cross_entropy" && b.random.one_in(3)) call.args.emplace_back("label_smoothing", "0.1");
  return call;
}

OpCall attention(Builder& b) {
  const Variable query = b.any(3, true);
  const int last = query.value.ndim() - 1;
  Dims keys = resized(query.shape(), last - 1, b.size());
  const bool groups_heads = keys[last - 2] % 2 == 0 && b.random.one_in(2);
  if (groups_heads) keys[last - 2] /= 2;
  OpCall call{"scaled_dot_product_attention",
              {query, b.operand(keys, query.dtype()), b.operand(resized(keys, last, b.size()), query.dtype())},
              {{"enable_gqa", json_scalar(groups_heads)}}};
  if (b.random.one_in(2)) {
    call.args.emplace_back("is_causal", flag(b));
  } else {
    const DType dtype = b.random.one_in(2) ? DType::Bool : query.dtype();
    call.inputs.push_back(broadcastable(b, resized(query.shape(), last, keys[last - 1]), dtype));
  }
  return call;
}

OpCall view(Builder& b) {
  const Variable x = b.any(1, false);
  Dims shape{1};
  for (int64_t size : x.shape()) {
    for (const int64_t factor : {b.random.between(2, 3), int64_t{2}, int64_t{0}}) {
      const int64_t part = factor == 0 ? size : factor;
      if (factor != 0 && size % factor != 0) continue;
      if (factor != 0) size /= factor;
      if (shape.size() < 4 && b.random.one_in(2)) shape.push_back(1);
      shape.back() *= part;
    }
  }
  return {one_of(b, {"view", "reshape"}), {x}, {{"shape", to_string(shape)}}};
}

OpCall rearrangement(Builder& b) {
  const Variable x = b.any(1, false);
  Dims order;
  Dims expanded{b.size()};
  for (int dim = 0; dim < x.value.ndim(); ++dim) {
    order.insert(static_cast<int>(b.random.below(dim + 1)), dim);
    expanded.push_back(x.shape()[dim] == 1 ? b.size() : -1);
  }
  return b.random.pick(std::vector<OpCall>{
      {one_of(b, {"t", "squeeze", "flatten"}), {x}},
      {"flatten", {x}, {{"start_dim", signed_dim(b, x)}, {"end_dim", signed_dim(b, x)}}},
      {"expand", {x}, {{"size", to_string(expanded)}}},
      {"transpose", {x}, {{"dim0", signed_dim(b, x)}, {"dim1", signed_dim(b, x)}}},
      {"permute", {x}, {{"dims", to_string(order)}}},
      {one_of(b, {"squeeze", "unsqueeze"}), {x}, {{"dim", signed_dim(b, x)}}},
      {"slice",
       {x},
       {{"dim", signed_dim(b, x)},
        {"start", between(b, -2, 2)},
        {"end", between(b, 2, 12)},
        {"step", between(b, 1, 2)}}},
      {"select", {x}, {{"dim", signed_dim(b, x)}, {"index", between(b, -2, 2)}}},
      {"split", {x}, {{"split_size", between(b, 2, 4)}, {"dim", signed_dim(b, x)}}},
      {"chunk", {x}, {{"chunks", between(b, 1, 3)}, {"dim", signed_dim(b, x)}}},
      {"narrow", {x}, {{"dim", signed_dim(b, x)}, {"start", between(b, -2, 2)}, {"length", between(b, 1, 2)}}},
      {"unbind", {x}, {{"dim", signed_dim(b, x)}}},
      {"repeat", {x}, {{"repeats", to_string(resized(Dims::filled(x.value.ndim(), 1), dim_of(b, x), 2))}}},
      {"repeat_interleave", {x}, {{"repeats", between(b, 1, 3)}, {"dim", signed_dim(b, x)}}},
      {"flip", {x}, {{"dims", some_dims(b, x)}}},
      {"roll", {x}, {{"shifts", between(b, -3, 3)}, {"dims", signed_dim(b, x)}}},
      {one_of(b, {"tril", "triu"}), {x}, {{"diagonal", between(b, -2, 2)}}},
      {"constant_pad_nd", {x}, {{"pad", json_array({between(b, -1, 2), between(b, 0, 2)})}, {"value", number(b)}}}});
}

OpCall indexing(Builder& b) {
  const Variable x = b.any(1, false);
  const int dim = dim_of(b, x);
  const Dims other = resized(x.shape(), dim, b.size());
  const JsonMembers along{{"dim", std::to_string(dim)}};
  const auto index = [&](const Dims& shape) { return b.leaf(shape, DType::Int64, {.bound = x.shape()[dim]}); };
  switch (b.random.below(8)) {
    case 0:
      return {"index_select", {x, index({other[dim]})}, along};
    case 1:
      return {"gather", {x, index(other)}, along};
    case 2:
      return {"scatter_add", {x, index(other), b.operand(other, x.dtype())}, along};
    case 3:
      return {"index_add", {x, index({other[dim]}), b.operand(other, x.dtype())}, along};
    case 4:
      return {"cat", {x, b.operand(other, x.dtype()), x}, along};
    case 5:
      return {"stack", {x, b.operand(x.shape(), x.dtype())}, along};
    default:
      return {"embedding",
              {x, b.leaf(b.shape(1, 2), DType::Int64, {.bound = x.shape()[0]})},
              {{"padding_idx", between(b, -1, 1)}}};
  }
}

OpCall bitwise(Builder& b) {
  const Variable x =
      b.leaf(b.shape(1, 2), b.random.pick(std::array{DType::Int64, DType::Int8, DType::UInt8}), {.bound = 100});
  if (b.random.one_in(6)) return {"bitwise_not", {x}};
  return {one_of(b, {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"}),
          {x, b.leaf(x.shape(), x.dtype(), {.bound = 9})}};
}

OpCall advanced_indexing(Builder& b) {
  const Variable x = b.any(1, false);
  const int dim = dim_of(b, x);
  const Dims other = resized(x.shape(), dim, b.size());
  const std::string along = std::to_string(dim);
  const auto index = [&](const Dims& shape, int of) { return b.leaf(shape, DType::Int64, {.bound = x.shape()[of]}); };
  const int64_t kind = b.random.below(6);
  if (kind == 0) return {"index_copy", {x, index({other[dim]}, dim), b.operand(other, x.dtype())}, {{"dim", along}}};
  if (kind == 1) return {"scatter", {x, index(other, dim), b.operand(other, x.dtype())}, {{"dim", along}}};
  if (kind == 2) {
    return {"scatter_reduce",
            {x, index(other, dim), b.operand(other, x.dtype())},
            {{"dim", along},
             {"reduce", json_quote(one_of(b, {"sum", "prod", "mean", "amax", "amin"}))},
             {"include_self", flag(b)}}};
  }
  Dims dims{dim};
  if (dim + 1 < x.value.ndim() && b.random.one_in(2)) dims.push_back(b.random.between(dim + 1, x.value.ndim() - 1));
  OpCall call{"index", {x}, {{"dims", to_string(dims)}}};
  for (const int64_t indexed : dims) call.inputs.push_back(index({other[dim]}, static_cast<int>(indexed)));
  if (kind == 3) return call;
  call.inputs.push_back(broadcastable(b, b.evaluate(call)[0].shape(), x.dtype()));
  call.args.emplace_back("accumulate", flag(b));
  return {"index_put", call.inputs, call.args};
}

OpCall routing(Builder& b) {
  const int64_t groups = b.random.between(1, 4);
  const std::string count = std::to_string(groups);
  switch (b.random.below(5)) {
    case 0:
      return {"one_hot", {b.leaf(b.shape(1, 2), DType::Int64, {.bound = groups})}, {{"num_classes", count}}};
    case 1:
      return {"bincount", {b.leaf(b.shape(1, 1), DType::Int64, {.bound = groups})}, {{"minlength", count}}};
    case 2:
      return {"histc", {b.any(1, true)}, {{"bins", count}, {"min", "-1.3"}, {"max", "2.1"}}};
    default:
      const Variable x = b.any(2, true);
      const Variable ends = b.leaf({groups}, DType::Int32, {.bound = x.shape()[0] + 1});
      return {"grouped_mm",
              {x, b.operand({groups, x.shape().back(), b.size()}, x.dtype()), b.call({"sort", {ends}})[0]}};
  }
}

OpCall contraction(Builder& b) {
  const Variable x = b.any(1, false);
  const Dims& shape = x.shape();
  const int64_t columns = b.size();
  if (shape.size() == 1 && b.random.one_in(2)) return {"outer", {x, b.operand({columns}, x.dtype())}};
  if (shape.size() == 3 && b.random.one_in(2)) {
    return {"baddbmm",
            {broadcastable(b, resized(shape, 2, columns), x.dtype()), x,
             b.operand({shape[0], shape[2], columns}, x.dtype())},
            {{"beta", number(b)}, {"alpha", number(b)}}};
  }
  return {"einsum",
          {x, b.operand({shape.back(), columns}, x.dtype())},
          {{"equation", json_quote(one_of(b, {"...i,ij", "...i,ij->j...", "...i,ij->...i", "...i,ij->ij"}))}}};
}

OpCall sliding(Builder& b) {
  const Variable x = b.any(3, true);
  const int ndim = x.value.ndim();
  const JsonMembers slides{{"stride", between(b, 1, 2)}, {"padding", between(b, 0, 1)}};
  if (b.random.one_in(3)) {
    OpCall call{one_of(b, {"max_pool2d", "avg_pool2d"}), {x}, slides};
    call.args.insert(call.args.end(), {{"kernel_size", between(b, 2, 3)}, {"ceil_mode", flag(b)}});
    return call;
  }
  const int spatial = ndim > 3 || b.random.one_in(2) ? 2 : 1;
  const int64_t channels = x.shape()[ndim - spatial - 1];
  const int64_t groups = b.random.pick(std::array<int64_t, 4>{1, 1, 2, std::max<int64_t>(channels, 1)});
  Dims weight{groups * b.random.between(1, 3), channels / groups};
  while (weight.size() < spatial + 2) weight.push_back(b.random.between(1, 3));
  OpCall call{spatial == 1 ? "conv1d" : "conv2d", {x, b.operand(weight, x.dtype())}, slides};
  if (b.random.one_in(2)) call.inputs.push_back(b.operand({weight[0]}, x.dtype()));
  call.args.emplace_back("groups", std::to_string(groups));
  return call;
}

OpCall channel_normalization(Builder& b) {
  const Variable x = b.any(2, true);
  OpCall call{one_of(b, {"batch_norm", "group_norm"}), {x}};
  if (call.op == "group_norm") call.args.emplace_back("num_groups", between(b, 1, 3));
  for (int64_t left = b.random.below(3); left > 0; --left) call.inputs.push_back(b.operand({x.shape()[1]}, x.dtype()));
  return call;
}

OpCall elementwise_loss(Builder& b) {
  const Variable x = b.any(1, true);
  OpCall call{one_of(b, {"smooth_l1_loss", "kl_div", "binary_cross_entropy_with_logits"}),
              {x, b.operand(x.shape(), x.dtype())},
              {{"reduction", json_quote(one_of(b, {"mean", "sum", "none"}))}}};
  if (call.op == "kl_div") {
    call.args.emplace_back("log_target", flag(b));
  } else if (call.op == "smooth_l1_loss") {
    call.args.emplace_back("beta", one_of(b, {"0", "0.6", "2"}));
  } else {
    for (int64_t left = b.random.below(3); left > 0; --left)
      call.inputs.push_back(broadcastable(b, x.shape(), x.dtype()));
  }
  return call;
}

}  // namespace

OpCall random_call(Builder& builder) {
  return builder.random.pick(std::array{unary,
                                        unary,
                                        nary,
                                        nary,
                                        reduction,
                                        reduction,
                                        reduction,
                                        matrix_product,
                                        matrix_product,
                                        normalization,
                                        loss,
                                        attention,
                                        view,
                                        view,
                                        rearrangement,
                                        rearrangement,
                                        indexing,
                                        indexing,
                                        bitwise,
                                        advanced_indexing,
                                        advanced_indexing,
                                        routing,
                                        contraction,
                                        sliding,
                                        channel_normalization,
                                        elementwise_loss})(builder);
}

}  // namespace shardsim::internal::generated
