// Ops that join, split, rotate, pad or mask tensors.
#include "core/ops/declaration.hpp"

namespace shardsim::internal {
namespace {

constexpr int64_t most_pieces = 1 << 16;

/// PyTorch lets a tensor of shape [0] stand anywhere in a `cat`.
bool is_placeholder(const Tensor& x, const Tensor& model) { return x.shape() == Dims{0} && model.ndim() != 1; }

Tensor cat(Operands in, const Args& args) {
  const auto found = std::ranges::find_if(in, [](const Tensor& x) { return x.shape() != Dims{0}; });
  const Tensor& model = found != in.end() ? *found : in[0];
  const int dim = existing_dim("cat", model, args);
  Dims nothing = model.shape();
  nothing[dim] = 0;
  Tensors parts(in.begin(), in.end());
  for (Tensor& part : parts) {
    if (is_placeholder(part, model)) part = reshape(part, nothing);
  }
  return concatenate(parts, dim);
}

Expr join_promoted(Exprs parts, int dim, const Exprs& promoting) {
  DType dtype = DType::Bool;
  for (const Expr x : promoting) dtype = promote(dtype, x.dtype());
  for (Expr& part : parts) part = converted(part, dtype);
  return joined(parts, dim);
}

Expr cat_formula(const Exprs& in, const Args& args) {
  const int ndim = std::ranges::max(in, {}, &Expr::ndim).ndim();
  Exprs parts;
  for (const Expr x : in) {
    if (x.ndim() == ndim || x.shape() != formula::Extents{0}) {
      parts.push_back(x);
    } else {
      require_whole(x, {0});
    }
  }
  return join_promoted(parts, dim_arg(parts[0], args), in);
}

Tensors cat_gradients(const GradientCall& call) {
  const Tensor& grad = call.output_grads[0];
  const int dim = dim_arg(grad, call.args);
  Tensors grads(call.inputs.size());
  int64_t start = 0;
  for (size_t i = 0; i < grads.size(); ++i) {
    const Tensor& x = call.inputs[i];
    const int64_t length = is_placeholder(x, grad) ? 0 : x.shape()[dim];
    if (call.wanted[i]) grads[i] = cast(reshape(narrow(grad, dim, start, length), x.shape()), x.dtype());
    start += length;
  }
  return grads;
}

Tensor stack(Operands in, const Args& args) {
  const int dim = dim_of(in[0].shape(), args.integer("dim"), 1);
  Tensors parts;
  for (const Tensor& x : in) {
    if (x.shape() != in[0].shape())
      refuse("stack needs one shape, not {} and {}", to_string(in[0].shape()), to_string(x.shape()));
    parts.push_back(unsqueeze(x, dim));
  }
  return concatenate(parts, dim);
}

Expr stack_formula(const Exprs& in, const Args& args) {
  const int dim = dim_of(in[0].outline().shape(), args.integer("dim"), 1);
  Exprs parts;
  for (const Expr x : in) parts.push_back(with_unit_dim(x, dim));
  return join_promoted(parts, dim, in);
}

Tensors split_by_sizes(const Tensor& x, int dim, const Integers& sizes) {
  Tensors pieces;
  int64_t left = x.shape()[dim];
  for (const int64_t size : sizes) {
    if (size < 0 || size > left) break;
    pieces.push_back(narrow(x, dim, x.shape()[dim] - left, size));
    left -= size;
  }
  if (left != 0 || pieces.size() != sizes.size() || pieces.empty()) {
    refuse("the sizes of a split must add up to dimension {} of shape {}", dim, to_string(x.shape()));
  }
  return pieces;
}

/// `count` pieces of `size`, but for the last, which takes what is left.
Tensors split_evenly(const Tensor& x, int dim, int64_t size, int64_t count) {
  if (count > most_pieces)
    refuse("{} pieces of shape {} are past the limit of {}", count, to_string(x.shape()), most_pieces);
  Integers sizes(static_cast<size_t>(count), size);
  sizes.back() = x.shape()[dim] - (count - 1) * size;
  return split_by_sizes(x, dim, sizes);
}

Tensors split(Operands in, const Args& args) {
  const Tensor& x = in[0];
  const int dim = existing_dim("split", x, args);
  if (const auto* const sizes = std::get_if<Integers>(&args.value("split_size"))) return split_by_sizes(x, dim, *sizes);
  const int64_t size = args.integer("split_size");
  const int64_t length = x.shape()[dim];
  if (size < 0 || (size == 0 && length > 0))
    refuse("shape {} cannot be split into pieces of {}", to_string(x.shape()), size);
  return split_evenly(x, dim, size, size >= length ? 1 : ceil_div(length, size));
}

int64_t chunk_size(int64_t length, int64_t chunks) {
  return length == 0 ? 0 : ceil_div(length, std::min(chunks, length));
}

Tensors chunk(Operands in, const Args& args) {
  const int dim = existing_dim("chunk", in[0], args);
  const int64_t chunks = args.integer("chunks");
  if (chunks <= 0) refuse("shape {} cannot be cut into {} chunks", to_string(in[0].shape()), chunks);
  const int64_t length = in[0].shape()[dim];
  const int64_t size = chunk_size(length, chunks);
  return split_evenly(in[0], dim, size, length == 0 ? chunks : ceil_div(length, size));
}

/// Of `split` or `chunk`.
Exprs pieces_formula(const FormulaCall& call) {
  const Expr x = call.inputs[0];
  const int dim = dim_arg(x, call.args);
  const bool is_chunk = call.args.has("chunks");
  const ArgValue& given = call.args.value(is_chunk ? "chunks" : "split_size");
  const auto* const sizes = std::get_if<Integers>(&given);
  const int64_t number = sizes != nullptr ? 0 : std::get<Scalar>(given).integer();
  Exprs pieces;
  int64_t listed = 0;
  for (int64_t piece = 0; piece < static_cast<int64_t>(call.outputs); ++piece) {
    const auto full_size = [=](int64_t length) {
      return is_chunk ? chunk_size(length, number) : std::min(number, length);
    };
    const auto start = [=](int64_t length) { return listed + piece * full_size(length); };
    const auto size = [&](const Dims& length) { return std::min(full_size(length[0]), length[0] - start(length[0])); };
    const std::string name = fmt::format("{} {} by {}", is_chunk ? "chunk" : "piece", piece, number);
    pieces.push_back(indexed(x, dim,
                             sizes != nullptr ? sizes->at(piece) : x.formula->size_from({x.extent(dim)}, name, size),
                             {fmt::format("position {{}} of piece {}", piece),
                              [start](int64_t index, int64_t length) { return start(length) + index; }}));
    if (sizes != nullptr) listed += sizes->at(piece);
  }
  return pieces;
}

Tensor pieces_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor& like = *std::ranges::find_if(call.output_grads, &Tensor::defined);
  Tensors parts(call.output_grads.begin(), call.output_grads.end());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].defined()) parts[i] = expand(zeros({}, like), call.outputs[i].shape());
  }
  return concatenate(parts, dim_arg(call.inputs[0], call.args));
}

Tensors unbind(Operands in, const Args& args) {
  const Tensor& x = in[0];
  const int dim = existing_dim("unbind", x, args);
  if (x.shape()[dim] == 0)
    refuse("unbind of the empty dimension {} of shape {} has no output", dim, to_string(x.shape()));
  Tensors pieces = split_evenly(x, dim, 1, x.shape()[dim]);
  for (Tensor& piece : pieces) piece = reshape(piece, reduced_shape(x.shape(), {dim}, false));
  return pieces;
}

Exprs unbind_formula(const FormulaCall& call) {
  Exprs pieces;
  for (int64_t piece = 0; piece < static_cast<int64_t>(call.outputs); ++piece) {
    pieces.push_back(indexed(call.inputs[0], dim_arg(call.inputs[0], call.args), std::nullopt,
                             {std::to_string(piece), [piece](int64_t /*index*/, int64_t /*size*/) { return piece; }}));
  }
  return pieces;
}

Tensor unbind_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor& like = *std::ranges::find_if(call.output_grads, &Tensor::defined);
  const Tensor nothing = expand(zeros({}, like), like.shape());
  const int dim = dim_arg(call.inputs[0], call.args);
  Tensors parts;
  for (const Tensor& grad : call.output_grads) parts.push_back(unsqueeze(grad.defined() ? grad : nothing, dim));
  return concatenate(parts, dim);
}

Tensor rolled(const Tensor& x, int dim, int64_t shift, bool backwards) {
  const int64_t size = x.shape()[dim];
  if (size == 0) return x;
  const int64_t tail = ((backwards ? -1 : 1) * (shift % size) + size) % size;
  return concatenate(std::array{narrow(x, dim, size - tail, tail), narrow(x, dim, 0, size - tail)}, dim);
}

bool rolls_flat(const Args& args) { return !args.has("dims") || args.integers("dims").empty(); }

Tensor roll(const Tensor& x, const Args& args, bool backwards) {
  const Integers& shifts = args.integers("shifts");
  if (shifts.size() != (rolls_flat(args) ? 1 : args.integers("dims").size())) {
    refuse("roll of shape {} needs one shift for each of its \"dims\"", to_string(x.shape()));
  }
  if (rolls_flat(args)) return reshape(rolled(reshape(x, {x.numel()}), 0, shifts[0], backwards), x.shape());
  if (x.ndim() == 0) refuse("roll cannot take \"dims\" for shape []");
  Tensor result = x;
  for (size_t i = 0; i < shifts.size(); ++i)
    result = rolled(result, dim_of(x.shape(), args.integers("dims")[i]), shifts[i], backwards);
  return result;
}

Expr rolled(Expr x, int dim, int64_t shift) {
  const auto position = [shift](int64_t index, int64_t size) { return (index - shift % size + size) % size; };
  return indexed(x, dim, x.extent(dim), {fmt::format("({{}} - {}) mod size", shift), position});
}

Expr roll_formula(const Exprs& in, const Args& args) {
  Expr x = in[0];
  const Integers& shifts = args.integers("shifts");
  if (rolls_flat(args)) return reshaped(rolled(whole_and_flat(x), 0, shifts[0]), x.shape(), {-1});
  for (size_t i = 0; i < shifts.size(); ++i)
    x = rolled(x, dim_of(x.outline().shape(), args.integers("dims")[i]), shifts[i]);
  return x;
}

int64_t pad_amount(int64_t given) { return std::clamp(given, -2 * limits::elements, 2 * limits::elements); }

/// `pad` holds the amounts before and after each dimension, from the last one back. A negative amount cuts.
Tensor padded(const Tensor& x, const Integers& pad, Scalar value) {
  if (pad.size() % 2 != 0 || std::ssize(pad) / 2 > x.ndim()) {
    refuse("\"pad\" must hold pairs for the last dimensions of shape {}", to_string(x.shape()));
  }
  Tensor kept = x;
  Dims shape = x.shape();
  Dims start = Dims::filled(x.ndim(), 0);
  for (size_t pair = 0; pair < pad.size() / 2; ++pair) {
    const int dim = x.ndim() - 1 - static_cast<int>(pair);
    const int64_t before = pad_amount(pad[2 * pair]);
    const int64_t after = pad_amount(pad[2 * pair + 1]);
    const int64_t cut = std::max<int64_t>(-before, 0);
    kept = narrow(kept, dim, cut, shape[dim] - cut + std::min<int64_t>(after, 0));
    start[dim] = std::max<int64_t>(before, 0);
    shape[dim] += before + after;
  }
  Tensor result = full(shape, value, x.dtype(), x.device(), x.batch());
  copy_into(box(result, start, kept.shape()), kept);
  return result;
}

Expr pad_formula(const Exprs& in, const Args& args) {
  Expr x = in[0];
  const Integers& pad = args.integers("pad");
  for (size_t pair = 0; pair < pad.size() / 2; ++pair) {
    const int dim = x.ndim() - 1 - static_cast<int>(pair);
    const int64_t before = pad_amount(pad[2 * pair]);
    const int64_t added = before + pad_amount(pad[2 * pair + 1]);
    if (before == 0 && added == 0) continue;
    const auto length = [&](const Dims& size) { return size[0] + added; };
    x = indexed(
        x, dim,
        added == 0 ? x.extent(dim)
                   : x.formula->size_from({x.extent(dim)}, fmt::format("{:+} on the size", added), length),
        {fmt::format("{{}} - {}", before), [before](int64_t index, int64_t /*size*/) { return index - before; }},
        args.scalar("value"));
  }
  return x;
}

Dims matrix_dims(int ndim) { return dims_between(ndim - 2, ndim); }

Scalar diagonal_of(const Args& args) {
  return std::clamp(args.integer("diagonal"), -limits::elements, limits::elements);
}

template <class IsKept>
Expr triangle_formula(const Exprs& in, const Args& args) {
  const Expr x = in[0];
  return where(map<IsKept>(positions(x, x.ndim() - 1), positions(x, x.ndim() - 2) + diagonal_of(args)), x, false);
}

template <bool lower>
Term triangle(const Terms& in, const Args& args) {
  const Term& x = in[0];
  if (x.ndim() < 2)
    refuse("{} needs 2 dimensions or more, not shape {}", lower ? "tril" : "triu", to_string(x.shape()));
  const Term edge = x.positions(x.ndim() - 2) + diagonal_of(args);
  return x.where(x.positions(x.ndim() - 1).with(lower ? "le" : "ge", {edge}), false);
}

Declaration declare_triangle(Catalog& catalog, std::string_view signature, Declaration::Definition definition) {
  return catalog.add(signature).defined_by(
      definition, [](const Terms& in, const Args& /*args*/) { return in[0].is_sharded(matrix_dims(in[0].ndim())); });
}

}  // namespace

void declare_rearrangements(Catalog& catalog) {
  catalog.add("cat(Tensor... tensors, int dim=0) like m,n m,n").forward(cat).formula(cat_formula).op().gradient =
      cat_gradients;
  catalog.add("stack(Tensor... tensors, int dim=0) like m,n m,n")
      .forward(stack)
      .formula(stack_formula)
      .gradient([](const GradientCall& call, size_t input) {
        const Tensor& grad = call.output_grads[0];
        return reshape(narrow(grad, dim_arg(grad, call.args), static_cast<int64_t>(input), 1), call.inputs[0].shape());
      });
  catalog
      .add(
          "split(Tensor self, int|int[] split_size|split_size_or_sections|split_sizes|sections, int dim=0) like m,24 "
          "split_size=12 dim=1")
      .forward(split)
      .formula(pieces_formula)
      .gradient(pieces_gradient);
  catalog.add("chunk(Tensor self, int chunks, int dim=0) like m,24 chunks=2 dim=1")
      .forward(chunk)
      .formula(pieces_formula)
      .gradient(pieces_gradient);
  catalog.add("unbind(Tensor self, int dim=0) like 3,n")
      .forward(unbind)
      .formula(unbind_formula)
      .gradient(unbind_gradient);
  catalog.add("roll(Tensor self, int[] shifts, int[]? dims) like shifts=[1] dims=[0]")
      .forward([](Operands in, const Args& args) { return roll(in[0], args, false); })
      .gradient([](const Tensor& /*x*/, const Tensor& grad, const Args& args) { return roll(grad, args, true); })
      .formula(roll_formula);
  catalog.add("constant_pad_nd(Tensor self, int[] pad, Scalar value=0) like pad=[1,1]")
      .forward([](Operands in, const Args& args) { return padded(in[0], args.integers("pad"), args.scalar("value")); })
      .gradient([](const Tensor& /*x*/, const Tensor& grad, const Args& args) {
        Integers undone = args.integers("pad");
        for (int64_t& amount : undone) amount = -amount;
        return padded(grad, undone, 0);
      })
      .formula(pad_formula);
  declare_triangle(catalog, "tril(Tensor self, int diagonal=0)", triangle<true>)
      .formula(triangle_formula<functors::Le>);
  declare_triangle(catalog, "triu(Tensor self, int diagonal=0)", triangle<false>)
      .formula(triangle_formula<functors::Ge>);
}

}  // namespace shardsim::internal
