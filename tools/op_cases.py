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
    # PyTorch takes no gradient of class weights.
    count = 2 if op in ("cross_entropy", "nll_loss") else len(operands)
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
        "square sin cos erf floor ceil round trunc logical_not clone detach zeros_like ones_like"
    )
    sweep(unary, [*each_dtype([2]), KINKS, some([])])
    sweep(unary, [EDGES[1:-2], EDGES[-1:]], grads=False)
    sweep("exp sigmoid tanh erf relu abs log", [EDGES, some([0, 2])], grads=False)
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


def reductions() -> None:
    odd = [some([]), some([0, 2]), some([2, 0]), TIES]
    many = "sum mean amax amin var std logsumexp any all linalg_vector_norm"
    single = "prod max min argmax argmin"
    along = "cumsum sort softmax log_softmax"
    sweep(f"{many} {single} {along}", [*each_dtype([2, 2]), *odd], {"dim": -1})
    sweep(f"{many} {single} {along}", [SPOILT], {"dim": 1}, grads=False)
    sweep(f"{many} {single} {along}", [some([2, 3, 2])], {"dim": 1}, {"dim": 3})
    sweep(f"{many} {single}".replace("logsumexp", ""), odd)
    sweep(f"{many} {single}", [some([3, 2])], {"dim": 0, "keepdim": True})
    sweep(many, [some([2, 2, 2])], {"dim": [2, 0]}, {"dim": [0, 1], "keepdim": True}, {"dim": [0, -3]})
    sweep("sum amax any var", [some([2, 2])], {"dim": []}, grads=False)
    sweep("sum amax argmax", [some([2, 70])], {"dim": 1}, grads=False)
    sweep(
        "sum mean prod cumsum softmax log_softmax linalg_vector_norm",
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
    case("sort", TIES, dim=0, descending=True)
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


def main() -> None:
    warnings.simplefilter("ignore")
    for family in (pointwise, reductions, products, layers, shapes, indexing):
        family()
    lines = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in cases)
    operands = ",\n".join(tensors)
    TARGET.write_text(f'{{"torch":"{torch.__version__}","tensors":[\n{operands}],"cases":[\n{lines}]}}\n')
    print(f"{len(cases)} cases, {TARGET.stat().st_size} bytes")


if __name__ == "__main__":
    main()
