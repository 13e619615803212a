#!/usr/bin/env python3
"""Records PyTorch's results, gradients and refusals in tests/core/ops/pytorch_cases.json.

Needs PyTorch 2.14. The file holds a list of tensors, each as [dtype, shape, values], and cases that name their
operands by position in it. A case with no "out" is one that PyTorch refuses.
"""

import itertools
import json
import math
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TARGET = Path(__file__).resolve().parents[1] / "tests/core/ops/pytorch_cases.json"
INF, NAN = math.inf, math.nan
DTYPES = ["float32", "float64", "bfloat16", "float16", "int64", "int32", "bool"]
DIGITS = {torch.float64: 11, torch.float32: 6}
Shape = Sequence[int]

tensors: dict[str, int] = {}
cases: list[dict[str, Any]] = []


def given(values: Any, dtype: str = "float32") -> Tensor:
    return torch.tensor(values, dtype=getattr(torch, dtype))


def some(shape: Shape, dtype: str = "float32", seed: int = 0) -> Tensor:
    """Distinct eighths, which every float dtype holds exactly, or small nonzero integers."""
    source = random.Random(f"{list(shape)} {seed}")
    count = math.prod(shape)
    if dtype == "bool":
        return given([source.random() < 0.6 for _ in range(count)], dtype).reshape(shape)
    reach = max(count, 12)
    values: Sequence[float] = source.sample([n for n in range(-reach, reach + 1) if n != 0], count)
    return given(values if dtype.startswith("int") else [n / 8 for n in values], dtype).reshape(shape)


def indices(shape: Shape, bound: int, dtype: str = "int64") -> Tensor:
    source = random.Random(f"{list(shape)} {bound}")
    return given([source.randrange(bound) for _ in range(math.prod(shape))], dtype).reshape(shape)


def plain(value: Any, digits: int = 17) -> Any:
    if not isinstance(value, float):
        return value
    return float(f"{value:.{digits}g}") if math.isfinite(value) else str(value)


def encoded(x: Tensor, digits: int | None = None) -> list[Any]:
    values = [plain(v, digits or DIGITS.get(x.dtype, 4)) for v in x.detach().flatten().tolist()]
    whole = [int(v) if isinstance(v, (bool, float)) and v == int(v) and abs(v) < 1e6 else v for v in values]
    return [str(x.dtype).removeprefix("torch."), list(x.shape), whole]


def output_grad(y: Tensor) -> Tensor:
    """The test builds the same."""
    return ((torch.arange(y.numel()) % 5 - 1.5) / 2).reshape(y.shape).to(y.dtype)


def at_dims(indices: Sequence[Tensor], dims: Sequence[int] | None) -> list[Tensor | None]:
    """ATen's list of indices, with None for each dimension that is passed over."""
    by_dim = dict(zip(dims or range(len(indices)), indices, strict=True))
    return [by_dim.get(dim) for dim in range(max(by_dim) + 1)]


def seeded(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTorch draws the same numbers in each call, and those are given to shardsim's op as its second operand."""

    def call(x: Tensor, _draw: Tensor | None = None, **args: Any) -> Tensor:
        torch.manual_seed(0)
        return function(x, **args)

    return call


ADAPTERS: dict[str, Callable[..., Any]] = {
    "cat": lambda *xs, **args: torch.cat(xs, **args),
    "stack": lambda *xs, **args: torch.stack(xs, **args),
    "to": Tensor.to,
    "view": lambda x, size: x.view(size),
    "expand": lambda x, size: x.expand(size),
    "split": lambda x, split_size, dim=0: torch.split(x, split_size, dim),
    "slice": torch.ops.aten.slice,
    "linalg_vector_norm": torch.linalg.vector_norm,
    "sort": lambda x, **args: torch.sort(x, stable=True, **args),
    "layer_norm": lambda x, *rest, normalized_shape, **args: functional.layer_norm(x, normalized_shape, *rest, **args),
    "rms_norm": lambda x, *rest, normalized_shape, **args: functional.rms_norm(x, normalized_shape, *rest, **args),
    "gather": lambda x, index, dim: torch.gather(x, dim, index),
    "index_select": lambda x, index, dim: torch.index_select(x, dim, index),
    "scatter_add": lambda x, index, src, dim: torch.scatter_add(x, dim, index, src),
    "index_add": lambda x, index, source, dim, **args: torch.index_add(x, dim, index, source, **args),
    "repeat": lambda x, repeats: x.repeat(repeats),
    "index": lambda x, *indices, dims=None: torch.ops.aten.index(x, at_dims(indices, dims)),
    "index_put": lambda x, *rest, dims=None, **args: torch.ops.aten.index_put(
        x, at_dims(rest[:-1], dims), rest[-1], **args
    ),
    "index_copy": lambda x, index, source, dim: torch.index_copy(x, dim, index, source),
    "scatter": lambda x, index, *src, dim, **args: torch.scatter(x, dim, index, *src, **args),
    "scatter_reduce": lambda x, index, src, dim, **args: torch.scatter_reduce(x, dim, index, src, **args),
    "argsort": lambda x, **args: torch.argsort(x, stable=True, **args),
    "einsum": lambda *xs, equation: torch.einsum(equation, *xs),
    "grouped_mm": lambda a, b, offs=None: functional.grouped_mm(a, b, offs=offs),
    "group_norm": lambda x, *rest, num_groups, **args: torch.group_norm(x, num_groups, *rest, **args),
    "batch_norm": lambda x, *rest, **args: functional.batch_norm(x, None, None, *rest, training=True, **args),
    "max_pool2d": functional.max_pool2d,
    "kl_div": functional.kl_div,
    "dropout": seeded(lambda x, p=0.5, train=True: torch.dropout(x, p, train)),
    "rand_like": seeded(torch.rand_like),
    "randn_like": seeded(torch.randn_like),
    "binary_cross_entropy_with_logits": lambda x, target, weight=None, pos_weight=None, **args: (
        functional.binary_cross_entropy_with_logits(x, target, weight, pos_weight=pos_weight, **args)
    ),
    "where": lambda c, *xs, **args: torch.where(
        c, *([args["self"]] if "self" in args else []), *xs, *([args["other"]] if "other" in args else [])
    ),
    "pow": lambda *xs, **args: torch.pow(args["self"], *xs) if "self" in args else torch.pow(*xs, **args),
}


def run(op: str, operands: list[Tensor], args: dict[str, Any]) -> list[Tensor]:
    function = ADAPTERS.get(op) or getattr(torch, op, None) or getattr(functional, op)
    result = function(*operands, **{k: getattr(torch, v) if k == "dtype" else v for k, v in args.items()})
    return [result] if isinstance(result, Tensor) else list(result)


def gradients(op: str, operands: list[Tensor], args: dict[str, Any]) -> list[Any]:
    # PyTorch takes no gradient of a loss's weights.
    count = 2 if op in ("cross_entropy", "nll_loss", "binary_cross_entropy_with_logits") else len(operands)
    leaves = [x.clone().requires_grad_(x.is_floating_point() and i < count) for i, x in enumerate(operands)]
    outputs = [y for y in run(op, leaves, args) if y.requires_grad]
    if outputs:
        torch.autograd.backward(outputs, [output_grad(y) for y in outputs])
    return [None if x.grad is None else encoded(x.grad)[2] for x in leaves]


def case(op: str, *operands: Tensor, grads: bool = True, **args: Any) -> None:
    names = [tensors.setdefault(json.dumps(encoded(x, 17), separators=(",", ":")), len(tensors)) for x in operands]
    entry: dict[str, Any] = {"op": op, "in": names}
    if args:
        entry["args"] = {key: plain(value) for key, value in args.items()}
    cases.append(entry)
    try:
        entry["out"] = [encoded(y) for y in run(op, list(operands), args)]
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):
        return
    if grads and any(found := gradients(op, list(operands), args)):
        entry["grads"] = found


def sweep(
    ops: str, operands: Iterable[Tensor | Sequence[Tensor]], *variants: dict[str, Any], grads: bool = True
) -> None:
    for op, group, args in itertools.product(ops.split(), operands, variants or [{}]):
        case(op, *([group] if isinstance(group, Tensor) else group), grads=grads, **args)


def each_dtype(*shapes: Shape) -> list[list[Tensor]]:
    return [[some(shape, dtype, seed) for seed, shape in enumerate(shapes)] for dtype in DTYPES]


def shaped(*shapes: Shape) -> list[Tensor]:
    return [some(shape, seed=seed) for seed, shape in enumerate(shapes)]


KINKS = given([-1, 0, 0.5, 1, 2.5])
EDGES = given([-INF, -200, 0, 1e-30, 100, INF, NAN])
TIES = given([[1, 3, 3], [0, 0, -2], [0, 2, -2]])
SPOILT = given([[1, NAN, 3], [-INF, -INF, -INF], [INF, 0, 1]])


def pointwise() -> None:
    unary = (
        "abs neg sign relu leaky_relu gelu silu softplus sigmoid tanh exp expm1 log log1p sqrt rsqrt reciprocal "
        "square sin cos erf floor ceil round trunc logical_not clone detach zeros_like ones_like "
        "exp2 log2 logsigmoid isnan isfinite nan_to_num"
    )
    sweep(unary, [*each_dtype([2]), KINKS, some([])])
    sweep(unary, [EDGES[1:-2], EDGES[-1:]], grads=False)
    sweep("exp sigmoid tanh erf relu abs log exp2 log2 logsigmoid isnan isfinite", [EDGES, some([0, 2])], grads=False)
    sweep("nan_to_num", [EDGES, EDGES.half(), some([2], "int32")], {}, {"nan": 2.5, "posinf": 7, "neginf": -3})
    inputs = [KINKS, *each_dtype([3])]
    sweep("gelu", inputs, {"approximate": "tanh"}, {"approximate": "fast"})
    sweep("softplus", inputs[:2], {"beta": 2.0, "threshold": 1.0})
    sweep("leaky_relu", inputs[:2], {"negative_slope": -2.0})
    sweep("round", inputs[:2], {"decimals": 1}, {"decimals": -1})
    sweep("threshold", inputs, {"threshold": 0.5, "value": -3.0})
    sweep("clamp", inputs, {"min": 0, "max": 1}, {"min": 0.5}, {"max": 1}, {"min": 1.0, "max": -1.0}, {})
    sweep("clamp", [[KINKS, given(0.5)], list(given(list(itertools.product(range(3), repeat=3))).t())])
    sweep("full_like", inputs, {"fill_value": 2.5}, {"fill_value": 3, "dtype": "int32"})
    sweep("to", each_dtype([2]), *({"dtype": dtype} for dtype in DTYPES))
    sweep(
        "to",
        [given([65519, 65520, 6e-8, 2.9e-8, 1.00048828125, 1.00390625, NAN])],
        {"dtype": "float16"},
        {"dtype": "bfloat16"},
        grads=False,
    )
    binary = "add sub mul div pow remainder maximum minimum eq ne lt le gt ge logical_and logical_or max min"
    sweep(binary, [*each_dtype([3], [3]), shaped([2, 1], [3]), shaped([2], [3]), shaped([0, 1], [2]), [KINKS, KINKS]])
    sweep("maximum minimum eq lt div", [[EDGES, EDGES.flip(0)]], grads=False)
    mixed = [[some([2], a), some(shape, b, 1)] for a in DTYPES for b in DTYPES for shape in ([2], []) if a != b]
    sweep("mul", mixed, grads=False)
    sweep("add sub mul div remainder eq lt", each_dtype([2]), {"other": 2}, {"other": -0.375})
    sweep("add mul sub", each_dtype([]), {"other": True}, grads=False)
    sweep(
        "eq", [given([0.37], "bfloat16"), given([0.37]), given([2**53 + 1], "int64")], {"other": 0.37}, {"other": 2**53}
    )
    sweep("add sub", each_dtype([2], [2]), {"alpha": -2}, {"alpha": 0.5})
    sweep("div", each_dtype([4], [4])[:-1], {"rounding_mode": "floor"}, {"rounding_mode": "trunc"})
    sweep("remainder div", [[given([1], "int64"), given([0], "int64")]])
    sweep("add mul", [given([2**63 - 1, -(2**63)], "int64"), given([2**31 - 1], "int32")], {"other": 3})
    sweep("pow", inputs[:-1], *({"exponent": e} for e in (0, 2, 3, -1, 0.5)), {"self": 2.0})
    mask = given([True, False, True], "bool")
    sweep("where", [[mask, *pair] for pair in each_dtype([2, 1], [3])] + [shaped([3], [3], [3])])
    sweep("where", [[mask, *x] for x in each_dtype([3])], {"other": 0.5}, {"self": 2})
    case("where", mask, self=1, other=0.5)
    sweep("masked_fill", [[*x, mask] for x in each_dtype([2, 3])], {"value": -3}, {"value": -1e9})
    sweep("masked_fill", [[some([3]), mask, some([])], [some([3]), mask, some([3])], [some([3]), some([3]), some([])]])
    sweep("lerp", each_dtype([2], [2]), {"weight": 0.25})
    sweep("lerp addcmul addcdiv", [*each_dtype([2], [2], [2]), shaped([2, 1], [2], [])])
    sweep("addcmul addcdiv", [shaped([2], [2], [2])], {"value": -0.5})


def bits() -> None:
    binary = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    sweep("bitwise_not", [*each_dtype([3]), given([-(2**63), 0], "int64")])
    sweep(binary, [*each_dtype([3], [3]), [some([2, 1], "int32"), some([3], "bool")], [some([2], "int32"), some([])]])
    sweep(binary, each_dtype([3]), {"other": 3}, {"other": True}, {"other": 0.5})
    counts = [-1, 0, 7, 8, 31, 32, 63, 64]
    sweep(binary, [[given([[-77], [101]], dtype), given(counts, dtype)] for dtype in ("int32", "int64")])


def reductions() -> None:
    odd = [some([]), some([0, 2]), some([2, 0]), TIES]
    many = "sum mean amax amin var std logsumexp any all linalg_vector_norm"
    single = "prod max min argmax argmin"
    along = "cumsum cumprod sort argsort softmax log_softmax"
    sweep(f"{many} {single} {along}", [*each_dtype([2, 2]), *odd], {"dim": -1})
    sweep(f"{many} {single} {along}", [SPOILT], {"dim": 1}, grads=False)
    sweep(f"{many} {single} {along}", [some([2, 3, 2])], {"dim": 1}, {"dim": 3})
    sweep(f"{many} {single}".replace("logsumexp", ""), odd)
    sweep(f"{many} {single}", [some([3, 2])], {"dim": 0, "keepdim": True})
    sweep(many, [some([2, 2, 2])], {"dim": [2, 0]}, {"dim": [0, 1], "keepdim": True}, {"dim": [0, -3]})
    sweep("sum amax any var", [some([2, 2])], {"dim": []}, grads=False)
    sweep("sum amax argmax", [some([2, 70])], {"dim": 1}, grads=False)
    sweep(
        "sum mean prod cumsum cumprod softmax log_softmax linalg_vector_norm",
        [some([3], dtype) for dtype in ("float32", "bfloat16", "int32")],
        {"dim": 0, "dtype": "float64"},
    )
    case("sum", some([3]), grads=False, dtype="int32")
    sweep("var std", [TIES, given([[2, 2]])], {"dim": 1, "correction": 0}, {"dim": 1, "unbiased": False})
    sweep("var std", [TIES], {"correction": 2.5})
    sweep("var std", [TIES], {"correction": 20}, grads=False)
    sweep(
        "linalg_vector_norm",
        [TIES, some([2, 3]), some([2, 0]), given([[0, 0]])],
        *({"ord": order, "dim": [1]} for order in (0, 1, 2, 3, 0.5, -2, INF, -INF)),
    )
    sweep("sort argsort", [TIES], {"dim": 0, "descending": True})
    sweep("cumprod", [some([11]), given([2, 0, 3, 0, -1]), given([0, 2, -3])], {"dim": 0})
    case("cumprod", given([0, *[2.0**127] * 20]), grads=False, dim=0)
    sweep("topk", [*each_dtype([2, 3])[:-1], some([0, 2]), some([])], {"k": 1}, {"k": 4})
    sweep("topk", [some([3, 2])], {"k": 2, "dim": 0, "largest": False}, {"k": 0})


def products() -> None:
    pairs = [
        ([2, 3], [3, 2]),
        ([3], [3]),
        ([3], [3, 2]),
        ([2, 3], [3]),
        ([2, 1, 3], [3, 2]),
        ([2, 3], [2, 3, 1]),
        ([2, 1, 2], [2, 2, 2]),
        ([2, 1, 1, 2], [3, 2, 1]),
        ([2], [2, 2, 1]),
        ([2, 2, 2], [2]),
        ([2, 0], [0, 2]),
        ([0, 2], [2, 2]),
        ([2, 3], [2, 3]),
        ([], [2]),
        ([1, 1, 2], [2, 2, 1]),
        ([0], [0]),
        ([2, 1, 3], [2, 3]),
    ]
    sweep("mm bmm matmul dot linear", [shaped(*pair) for pair in pairs])
    sweep("mm linear", [*each_dtype([2, 2], [2, 2]), [some([2, 2]), some([2, 2], "float64")]])
    case("mm", *shaped([9, 8], [8, 10]))
    sweep(
        "addmm",
        [*each_dtype([2], [2, 3], [3, 2]), *(shaped(bias, [2, 1], [1, 2]) for bias in ([], [2, 1], [3], [1, 2, 2]))],
        {},
        {"alpha": 2, "beta": -3},
    )
    case("addmm", given([NAN]), *shaped([1, 2], [2, 1]), beta=0)
    sweep("linear", [shaped([2, 1, 3], [2, 3], [2]), shaped([3], [2, 3], [2]), shaped([2, 3], [2, 3], [3])])


def layers() -> None:
    sweep(
        "layer_norm rms_norm",
        [
            *each_dtype([2, 3], [3])[:2],
            shaped([2, 3]),
            shaped([0, 3]),
            shaped([3, 2]),
            shaped([3], [2]),
            [some([2, 3], "bfloat16"), some([3])],
        ],
        {"normalized_shape": [3]},
    )
    # PyTorch's gradient reads a mean that it has rounded to the half type.
    sweep("layer_norm rms_norm", each_dtype([2, 3], [3])[2:], {"normalized_shape": [3]}, grads=False)
    sweep("rms_norm", [given([0.0078125, 0], dtype) for dtype in DTYPES[:4]], {"normalized_shape": [2]})
    case("layer_norm", *shaped([2, 2, 2], [2, 2], [2, 2]), normalized_shape=[2, 2], eps=0.5)
    kinds = [{"reduction": reduction} for reduction in ("none", "mean", "sum")]
    sweep("mse_loss", [*each_dtype([2], [2]), shaped([2, 2], [2]), shaped([0], [0]), shaped([], [])], *kinds)
    scores, labels, weight = some([4, 3]), given([0, 2, 1, 2], "int64"), given([0.5, 2, 1])
    groups = [
        [scores, labels],
        [scores, labels, weight],
        [some([2, 3, 2]), indices([2, 2], 3), weight],
        [some([3]), given(1, "int64")],
        [some([0, 3]), indices([0], 3)],
    ]
    sweep("cross_entropy nll_loss", groups, *kinds, {"ignore_index": 2})
    sweep("cross_entropy", groups, *({"label_smoothing": 0.25, "ignore_index": 0, **kind} for kind in kinds))
    sweep(
        "cross_entropy nll_loss",
        [[x, labels[:2]] for (x,) in each_dtype([2, 3])]
        + [[scores, bad] for bad in (labels + 1, labels - 1, labels[:3], labels.int())]
        + [[scores, labels, weight[:2]]],
    )
    sweep(
        "cross_entropy",
        [[some(s), some(s, seed=1).abs(), *w] for s in ([2, 3], [3], [1, 3, 2]) for w in ([], [weight])],
        {},
        {"label_smoothing": 0.5, "reduction": "none"},
    )
    attention = "scaled_dot_product_attention"
    qkv = shaped([1, 2, 2], [1, 3, 2], [1, 3, 1])
    sweep(attention, [qkv, *each_dtype([2, 2], [2, 2], [2, 2])], {}, {"is_causal": True, "scale": 0.5})
    sweep(attention, [[*qkv, mask] for mask in (some([2, 3]), given([[1, 0, 1], [0, 0, 0]], "bool"), some([2, 2]))])
    sweep(
        attention,
        [shaped([1, 4, 1, 2], [1, heads, 2, 2], [1, heads, 2, 1]) for heads in (1, 2, 3)],
        {},
        {"enable_gqa": True},
    )
    sweep(attention, [shaped([2, 2], [2, 3], [2, 2]), shaped([0, 2, 2], [0, 2, 2], [0, 2, 2]), shaped([2], [2], [2])])


def shapes() -> None:
    inputs = [some([2, 1, 3]), some([2, 2], "bfloat16"), some([3], "int32"), some([]), some([0, 2])]
    sweep("view", inputs, {"size": [-1]}, {"size": [3, -1]}, {"size": [0, -1]}, {"size": []})
    sweep("reshape", inputs, {"shape": [1, 6]}, {"shape": [-1, -1]})
    sweep("flatten", inputs, {}, {"start_dim": 1}, {"start_dim": -1, "end_dim": 0})
    sweep("expand", inputs, {"size": [2, 2, -1]}, {"size": [-1, 3]}, {"size": [0]})
    sweep("t squeeze tril triu", inputs)
    sweep("squeeze unsqueeze", inputs, {"dim": 1}, {"dim": -1})
    sweep("transpose", inputs, {"dim0": 0, "dim1": -1})
    sweep("permute flip", inputs, {"dims": [2, 0, 1]}, {"dims": [-1]}, {"dims": [0, 0]}, {"dims": []})
    sweep(
        "slice",
        inputs,
        {"dim": -1, "start": -2},
        {"dim": -1, "end": 2**63 - 1, "step": 2},
        {"start": 5, "end": 1},
        {"step": 0},
    )
    sweep("select", inputs, {"dim": -1, "index": -2}, {"dim": 0, "index": 2})
    sweep("split", inputs, {"split_size": 2, "dim": -1}, {"split_size": [1, 0, 2], "dim": -1}, {"split_size": 0})
    sweep("chunk", [*inputs, some([5])], {"chunks": 4}, {"chunks": 0})
    sweep("roll", inputs, {"shifts": [4]}, {"shifts": [-1, 1], "dims": [-1, 0]}, {"shifts": [1, 1], "dims": [0]})
    sweep("tril triu", [some([3, 2]), some([2, 2], "bool")], {"diagonal": -1}, {"diagonal": 1})
    sweep(
        "constant_pad_nd", inputs, {"pad": [1, 0], "value": 2.5}, {"pad": [-1, 1, 1, 0]}, {"pad": [-4, 4]}, {"pad": [1]}
    )
    groups = [
        shaped([2, 1], [2, 1], [2, 1]),
        shaped([2, 1], [2, 2]),
        shaped([0], [1, 2]),
        shaped([], []),
        shaped([2], [1, 2]),
        [some([2], "int64"), some([2], "float16")],
        shaped([0], [0]),
    ]
    sweep("cat stack", groups, {}, {"dim": -1})


def indexing() -> None:
    table = some([3, 2])
    lists = [
        indices([4], 2),
        indices([], 2),
        indices([0], 2),
        indices([2], 2, "int32"),
        indices([2, 2], 2),
        indices([3, 1], 2),
        indices([1, 3], 2),
        given([3], "int64"),
        given([-1], "int64"),
        some([2]),
    ]
    pairs = [[table, index] for index in lists] + [[x, lists[4]] for (x,) in each_dtype([2, 2])]
    sweep("embedding", pairs, {}, {"padding_idx": 1})
    sweep(
        "index_select gather",
        [*pairs, [some([]), given(0, "int64")], [some([0, 2]), lists[0]]],
        {"dim": 0},
        {"dim": -1},
    )
    sources = [[table, index, some(index.shape, seed=1)] for index in lists]
    sweep("scatter_add", sources + [[x, lists[4], y] for x, y in each_dtype([2, 2], [2, 2])], {"dim": 0}, {"dim": 1})
    sweep("scatter_add", [[table, lists[4], some([3, 3])], [table, lists[4], some([1, 2])]], {"dim": 0}, grads=False)
    sweep(
        "index_add",
        [[table, index, some([index.numel(), 2])] for index in lists]
        + [[x, lists[0], y] for x, y in each_dtype([2], [4])],
        {"dim": 0, "alpha": 2},
        {"dim": -1},
    )


def repeats() -> None:
    inputs = [some([2, 1, 3]), some([2, 2], "bfloat16"), some([3], "int32"), some([]), some([0, 2])]
    spans = [(1, 1), (-2, 2), (0, 0), (3, 0), (2, 2), (0, -1), (-4, 1)]
    sweep("narrow", inputs, *({"dim": -1, "start": start, "length": length} for start, length in spans))
    sweep("unbind", inputs, {"dim": -1}, {"dim": 1})
    sweep("repeat", inputs, *({"repeats": r} for r in ([2], [1, 2], [2, 1, 2], [2, 1, 0, 1], [1, 1, -1], [])))
    sweep("repeat_interleave", inputs, {"repeats": 2}, {"repeats": 0}, {"repeats": -1})
    sweep("repeat_interleave", inputs, {"repeats": 3, "dim": 0}, {"repeats": 2, "dim": -1, "output_size": 4})
    counts = [given(c, "int64") for c in ([2, 0, 4], [2], 2, [1, 5], [3, -1, 4], [[2, 2, 2]], [1, 1, 1])]
    pairs = [[some([2, 3]), c] for c in [*counts, counts[0].int(), counts[0].float()]]
    sweep("repeat_interleave", pairs, {"dim": 1, "output_size": 6}, {"output_size": 12})
    sweep("repeat_interleave", [counts[0], counts[0].int(), counts[4], counts[5]], {"output_size": 6})


def advanced_indexing() -> None:
    table, cube = some([3, 2]), some([2, 3, 2])
    row, column = given([2, -3, 2], "int64"), given([[1], [-2]], "int32")
    picks: list[tuple[Tensor, list[Tensor], dict[str, Any]]] = [
        (table, [row], {}),
        (table, [row, column], {}),
        (table, [column], {"dims": [1]}),
        (table, [given(1, "int64")], {}),
        (table, [indices([0], 2)], {}),
        (cube, [column, row], {}),
        (cube, [row, column], {"dims": [1, 2]}),
        (cube, [column, indices([3], 2)], {"dims": [0, 2]}),
        (cube, [column, row, given(0, "int64")], {}),
    ]
    for x, where, args in picks:
        case("index", x, *where, **args)
        shape = list(run("index", [x, *where], args)[0].shape)
        values = [some(shape, seed=1), some([], seed=1), some([1, *shape], seed=1), some([*shape[:-1], 1], seed=1)]
        sweep("index_put", [[x, *where, v] for v in values], args, {**args, "accumulate": True})
    bad = [[row + 1], [row - 1], [row, row], [row, indices([2], 2)], [row.float()], [row, column, column]]
    sweep("index", [*([table, *where] for where in bad), [some([0, 2]), row], *([*x, row] for x in each_dtype([3]))])
    sweep("index_put", [[table, *where, some([])] for where in bad] + [[table, row, some([], "float64")]])
    sweep("index_put", [[x, row, y] for x, y in each_dtype([3], [3])], {}, {"accumulate": True})
    masks = [some([3], "bool"), some([3, 2], "bool"), some([2], "bool")]
    sweep("index_put", [[table, m, some(s, seed=1)] for m in masks for s in ([], [1])], {}, {"accumulate": True})
    case("index_put", table, masks[0], some([2]))
    lists = [given(i, "int64") for i in ([1, 0], [1, 1], 1, [], [3, 0], [-1, 0], [[1, 0]])]
    for dim in (0, 1):
        sources = [[table, i, some([i.numel(), 2] if dim == 0 else [3, i.numel()], seed=1)] for i in lists]
        sweep(
            "index_copy",
            [*sources, [table, lists[0].int(), some([2, 2])], [table, lists[0], some([2, 1])]],
            {"dim": dim},
        )
    sweep(
        "index_copy",
        [[x, lists[0], y] for x, y in each_dtype([3], [2])]
        + [[some(a), given(0, "int64"), some(b, seed=1)] for a in ([], [2]) for b in ([], [1])],
        {"dim": 0},
    )


def scatters() -> None:
    table = some([3, 2])
    lists = [indices(shape, 2) for shape in ([2, 2], [3, 1], [1, 3], [0], [4])]
    lists += [indices([2, 2], 2, "int32"), given([[3]], "int64"), given([[-1]], "int64"), some([2, 2])]
    sources = [[table, index, some(index.shape, seed=1)] for index in lists]
    sources += [[x, lists[0], y] for x, y in each_dtype([2, 2], [2, 2])]
    sources += [[some([]), given(0, "int64"), some([], seed=1)], [table, lists[0], some([2, 2], "float64")]]
    sweep("scatter", sources, {"dim": 0}, {"dim": -1})
    sweep("scatter", [group[:2] for group in sources], {"dim": 0, "value": 2.5})
    sweep("scatter", [[table, lists[0], some([3, 3])], [table, lists[0], some([1, 2])]], {"dim": 0}, grads=False)
    sweep("scatter", sources[:2], *({"dim": 0, "reduce": how} for how in ("add", "multiply", "amax")), grads=False)
    case("scatter", table, lists[0], grads=False, dim=0, value=3, reduce="multiply")
    ways = ("sum", "prod", "mean", "amax", "amin")
    sweep("scatter_reduce", sources, *({"dim": 0, "reduce": how} for how in ways))
    crowded = [TIES, given([[0, 0, 0, 2, 0], [1, 1, 0, 1, 1], [2, 2, 1, 1, 2]], "int64")]
    crowded.append(given([[3, 1, 3, 3, -2], [0, 2, 0, 4, -1], [0, 0, 2, 2, 5]]))
    sweep(
        "scatter_reduce",
        [crowded, [x.long() for x in crowded], sources[1]],
        *({"dim": 1, "reduce": how, "include_self": own} for how in ways for own in (True, False)),
    )
    sweep(
        "scatter_reduce",
        [[TIES, indices([3, 3], 2), SPOILT]],
        *({"dim": 0, "reduce": how} for how in ways[3:]),
        grads=False,
    )


def histograms() -> None:
    classes = [indices(shape, 3) for shape in ([5], [2, 2], [], [0])] + [given([-1], "int64")]
    sweep("one_hot", [*classes, given([3], "int64"), indices([2], 3, "int32"), some([2])], {"num_classes": 3})
    sweep(
        "bincount",
        [*classes, indices([5], 3, "int32"), some([2]), some([2], "bool")],
        {"minlength": 4},
        {"minlength": -1},
    )
    weighted = [[classes[0], *w] for w in each_dtype([5])] + [[classes[0], some([4])]]
    sweep("bincount", weighted, {"minlength": 3}, grads=False)
    inputs = [some([3, 3]), some([4], "float64"), KINKS, given([2, 2]), some([]), some([0]), some([2], "bool")]
    ranges = [{"bins": 4, "min": -1, "max": 1}, {"bins": 3}, {"bins": 2, "min": 1, "max": 1}]
    sweep("histc", inputs, *ranges, {"bins": 0}, {"min": 1, "max": 0}, {"max": INF}, grads=False)
    sweep("histc", [EDGES], *ranges, grads=False)


def contractions() -> None:
    sweep("outer", [*each_dtype([2], [3]), shaped([1], [0]), shaped([2, 1], [2]), [some([2], "int64"), some([2])]])
    batches = [shaped(bias, [2, 2, 1], [2, 1, 3]) for bias in ([], [3], [2, 1, 1], [2], [1, 2, 2, 3])]
    batches += [
        *each_dtype([2, 1, 2], [2, 1, 3], [2, 3, 2]),
        shaped([1], [1, 1, 2], [2, 2, 1]),
        shaped([1], [1, 2], [2, 1]),
    ]
    sweep("baddbmm", batches, {}, {"alpha": 2, "beta": -3})
    equations: list[tuple[str, list[Shape]]] = [
        ("bqd,bkd->bqk", [[2, 2, 3], [2, 1, 3]]),
        ("ij, jk", [[2, 3], [3, 2]]),
        ("bA", [[2, 3]]),
        ("ii", [[3, 3]]),
        ("iji->ij", [[2, 3, 2]]),
        ("ii,i->i", [[2, 2], [1]]),
        ("ij,k->i", [[2, 3], [2]]),
        ("ij,j->i", [[2, 3], [1]]),
        ("...i,...i->...", [[2, 1, 3], [2, 3]]),
        ("i...j,j", [[2, 2, 3], [3]]),
        ("...i->", [[2, 3]]),
        ("a,ab,b,->b", [[2], [2, 3], [3], []]),
        ("ij,jk,ki", [[2, 3], [3, 2], [2, 2]]),
        ("ij,jk", [[2, 0], [0, 2]]),
        ("", [[]]),
        ("inf", [[2, 1, 3]]),
        ("ij,j", [[2, 3], [2]]),
    ]
    for equation, operands in equations:
        case("einsum", *shaped(*operands), equation=equation)
    malformed = ("i", "ijk", "ii", "i1", "ij->k", "ij->ii", "ij,j", "..j", "...i...", "ij-i")
    sweep("einsum", [some([2, 3])], *({"equation": bad} for bad in malformed))
    pairs = [*each_dtype([2, 2], [2]), [some([2, 2]), some([2], "float64")]]
    sweep("einsum", pairs, {"equation": "ij,j->i"}, {"equation": "ij,j->ij"})
    sweep("einsum", each_dtype([2, 2]), {"equation": "ij->j"})
    # PyTorch needs each group's rows to start at a multiple of 16 bytes, and leaves what no group has unset.
    offs = given([4, 4, 8], "int32")
    forms = [shaped([8, 4], [3, 4, 4]), shaped([4, 8], [8, 4]), shaped([3, 4, 4], [4, 8])]
    sweep("grouped_mm", [[*pair, ends] for pair in forms for ends in (offs, offs.long(), offs[None])] + forms)
    stacks = shaped([2, 4, 4], [2, 4, 4])
    sweep("grouped_mm", [stacks, [*stacks, offs[1:]], [*forms[0], offs[1:]], [*shaped([8, 4], [3, 8, 4]), offs]])


def windows() -> None:
    lines = shaped([2, 2, 5], [4, 2, 2], [4])
    slides: list[dict[str, Any]] = [
        {},
        {"stride": 2, "padding": 1},
        {"dilation": 3, "padding": "same"},
        {"padding": "valid"},
    ]
    bad: list[dict[str, Any]] = [
        {"stride": 0},
        {"padding": -1},
        {"dilation": 0},
        {"dilation": 5},
        {"groups": 0},
        {"groups": 2},
    ]
    sweep(
        "conv1d", [lines], *slides, *bad, {"padding": "same", "stride": 2}, {"padding": "full"}, {"stride": [1, 1, 1]}
    )
    sweep("conv1d", [*each_dtype([1, 3], [1, 1, 2], [1]), [some([1, 3]), some([1, 1, 2], "float64")]])
    odd = [([0, 1, 3], [1, 1, 2]), ([1, 1, 0], [1, 1, 1]), ([1, 3], [0, 1, 1]), ([3], [1, 1, 1]), ([1, 3], [1, 1])]
    sweep("conv1d", [shaped(*pair) for pair in odd] + [shaped([1, 3], [2, 1, 2], [1])])
    sweep(
        "conv1d",
        [shaped([2, 4, 3], [2, 2, 2], [2]), shaped([2, 3], [4, 1, 2]), shaped([2, 3], [3, 1, 1])],
        {"groups": 2},
    )
    planes = [shaped([2, 2, 3, 4], [2, 2, 2, 3], [2]), shaped([1, 3, 4], [2, 1, 1, 2])]
    sweep("conv2d", planes, {}, {"stride": [2, 1], "padding": [0, 1], "dilation": [2, 1]}, {"padding": "same"})
    case("conv2d", *shaped([1, 2, 3, 3], [4, 1, 2, 2], [4]), groups=2, stride=2, padding=1)
    pools = "max_pool2d avg_pool2d"
    odd_planes = [some(shape) for shape in ([0, 1, 2, 2], [1, 0, 2, 2], [0, 2, 2], [2, 2], [1, 1, 2])]
    sweep(pools, [*each_dtype([1, 2, 3]), *odd_planes, TIES[None]], {"kernel_size": 2})
    shared: list[dict[str, Any]] = [
        {"kernel_size": [2, 3], "stride": 1},
        {"kernel_size": 3, "stride": [2, 3], "padding": 1, "ceil_mode": True},
        {"kernel_size": 2, "padding": [1, 0], "ceil_mode": True},
    ]
    plane = some([2, 1, 4, 5])
    sweep(
        pools, [plane], *shared, {"kernel_size": 0}, {"kernel_size": 2, "padding": 2}, {"kernel_size": 2, "stride": 0}
    )
    sweep("max_pool2d", [plane, TIES[None]], *({**args, "return_indices": True} for args in shared))
    case("max_pool2d", plane, kernel_size=2, dilation=[2, 1], padding=1)
    case("max_pool2d", SPOILT[None], kernel_size=2, stride=1, padding=1)
    sweep("avg_pool2d", [plane], *({**args, "count_include_pad": False} for args in shared))
    sweep("avg_pool2d", [plane], *({**shared[1], "divisor_override": divisor} for divisor in (-2, 0)))


def channel_norms() -> None:
    inputs = [shaped([3, 4]), shaped([2, 4, 2], [4]), shaped([2, 2, 1, 3], [2], [2]), shaped([2, 4], [3]), shaped([4])]
    inputs += [*each_dtype([3, 2, 2], [2])[1:2], [some([3, 2], "int64")], [some([3, 2]), some([2], "float64")]]
    sweep("batch_norm", [*inputs, shaped([1, 2]), shaped([0, 2])], {}, {"eps": 0.5}, {"eps": 0.0})
    sweep("group_norm", inputs, {"num_groups": 2, "eps": 0.25}, {"num_groups": 1, "eps": 0.5}, {"num_groups": 3})
    sweep("group_norm", [some([0, 2]), some([2, 0, 2]), some([2, 2, 0])], {"num_groups": 1})
    halves = [[some([3, 2, 2], dtype), some([2], weight)] for dtype in DTYPES[2:4] for weight in (dtype, "float32")]
    sweep("batch_norm", halves, grads=False)
    sweep("group_norm", halves, {"num_groups": 2}, grads=False)


def elementwise_losses() -> None:
    kinds = [{"reduction": reduction} for reduction in ("none", "mean", "sum")]
    pairs = [shaped([2, 3], [2, 3]), shaped([2], [2, 2]), shaped([0], [0]), shaped([], []), shaped([2], [3])]
    typed = [*each_dtype([2], [2]), [some([2]), some([2], "float64")]]
    sweep("smooth_l1_loss", pairs, *kinds)
    sweep("smooth_l1_loss", [*typed, [KINKS, KINKS * 0]], {"beta": 0.5}, {"beta": 0.0}, {"beta": -1.0})
    sweep("kl_div", [[x, y.abs()] for x, y in pairs], *kinds, {"reduction": "batchmean"})
    sweep("kl_div", [pairs[0], *typed], {"log_target": True})
    case("kl_div", KINKS, KINKS, grads=False, reduction="none")
    binary = "binary_cross_entropy_with_logits"
    weighted = [shaped([2, 3], [2, 3], *weights) for weights in ([[3]], [[2, 1], [3]], [[2]], [[2, 2, 3]])]
    sweep(binary, pairs + weighted, *kinds)
    sweep(binary, [*typed, [given([-200, 200, 0]), given([1, 1, 0.5])]], {"reduction": "none"})


def draws() -> None:
    for (x,) in [*each_dtype([2, 4]), shaped([]), shaped([0, 2]), [EDGES]]:
        for p in (0.25, 0.0, 1.0, 1.5):
            mask = ADAPTERS["dropout"](torch.ones(x.shape), p=min(p, 1)) != 0
            # PyTorch's refusal of an integer depends on the path that p takes.
            if x.is_floating_point() or p < 1:
                case("dropout", x, mask, p=p)
        case("dropout", x, torch.zeros(x.shape, dtype=torch.bool), train=False)
        for op in ("rand_like", "randn_like"):
            case(op, x, ADAPTERS[op](x) if x.is_floating_point() else x)
            case(op, x, ADAPTERS[op](x, dtype=torch.float64), dtype="float64")


def main() -> None:
    warnings.simplefilter("ignore")
    for family in (
        *(pointwise, bits, reductions, products, contractions, layers, channel_norms, elementwise_losses, windows),
        *(shapes, repeats, indexing, advanced_indexing, scatters, histograms, draws),
    ):
        family()
    lines = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in cases)
    operands = ",\n".join(tensors)
    TARGET.write_text(f'{{"torch":"{torch.__version__}","tensors":[\n{operands}],"cases":[\n{lines}]}}\n')
    print(f"{len(cases)} cases, {TARGET.stat().st_size} bytes")


if __name__ == "__main__":
    main()
