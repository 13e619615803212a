"""Writes the samples of PyTorch's own OpInfos as scenarios, sharded at random, that expect PyTorch's results."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

MESHES = [[2], [3], [4], [2, 2], [2, 3], [3, 2]]
MOST_ELEMENTS = 8000


class Unwritable(Exception):
    """The sample is no call of shardsim's. The text says why."""


#: The names of each op's positional arguments. Tensors become operands, in this order.
POSITIONAL = {
    "narrow": "self dim start length",
    "unbind": "self dim",
    "repeat": "self repeats",
    "repeat_interleave": "self repeats dim",
    "index": "self indices",
    "index_put": "self indices values accumulate",
    "index_copy": "self dim index source",
    "scatter": "self dim index src",
    "scatter_reduce": "self dim index src reduce",
    "one_hot": "self num_classes",
    "argsort": "self dim descending",
    "bincount": "self weights minlength",
    "histc": "self bins min max",
    "einsum": "tensors equation",
    "baddbmm": "self batch1 batch2",
    "outer": "self vec2",
    "conv1d": "input weight bias stride padding dilation groups",
    "conv2d": "input weight bias stride padding dilation groups",
    "max_pool2d": "self kernel_size stride padding dilation ceil_mode return_indices",
    "avg_pool2d": "self kernel_size stride padding ceil_mode count_include_pad divisor_override",
    "group_norm": "input num_groups weight bias eps",
    "batch_norm": "input running_mean running_var weight bias training momentum eps",
    "binary_cross_entropy_with_logits": "self target weight pos_weight",
    "kl_div": "self target",
    "smooth_l1_loss": "self target",
    "cumprod": "self dim",
    **dict.fromkeys(["logsigmoid", "isnan", "isfinite", "nan_to_num", "exp2", "log2", "bitwise_not"], "self"),
    **{f"bitwise_{name}": "self other" for name in ("and", "or", "xor", "left_shift", "right_shift")},
}

#: A Partial's pieces add up to its data only within rounding, which would break these ops' ties and edges.
NEEDS_EXACT_DATA = {"argsort", "histc", "max_pool2d", "scatter_reduce", "cumprod", "log2", "kl_div", "smooth_l1_loss"}


def op_of(info: Any) -> str:
    return "index" if info.name == "__getitem__" else str(info.name).removeprefix("nn.functional.")


@dataclass
class Call:
    op: str
    operands: list[Tensor]
    args: dict[str, Any]


def named_arguments(op: str, sample: Any) -> dict[str, Any]:
    names = POSITIONAL[op].split()
    given = {**dict(zip(names, [sample.input, *sample.args], strict=False)), **sample.kwargs}
    return {name: given[name] for name in [*names, *given] if given.get(name) is not None}


def as_index_tensors(given: dict[str, Any]) -> None:
    """Writes `x[:, [0, 1]]` as tensors and "dims"."""
    parts = given["indices"] if isinstance(given["indices"], (tuple, list)) else [given["indices"]]
    picked = {dim: part for dim, part in enumerate(parts) if not (isinstance(part, slice) and part == slice(None))}
    if not picked or not all(isinstance(part, (list, Tensor)) for part in picked.values()):
        raise Unwritable("basic indexing, which is slice and select")
    given["indices"] = [torch.as_tensor(part) for part in picked.values()]
    given["dims"] = list(picked)


def fix_what_depends_on_data(op: str, given: dict[str, Any], result: Tensor) -> None:
    """shardsim takes as an argument each size that PyTorch finds from the data."""
    if op == "bincount":
        given["minlength"] = len(result)
    elif op == "one_hot":
        given["num_classes"] = result.shape[-1]
    elif op == "repeat_interleave" and isinstance(given["repeats"], Tensor):
        given["output_size"] = result.shape[given.get("dim", 0)]
    elif op == "narrow":
        given["start"] = int(given["start"])


def call_of(op: str, sample: Any, result: Tensor | None = None) -> Call:
    given = named_arguments(op, sample)
    if "out" in given:
        raise Unwritable("an out= argument")
    if result is not None:
        fix_what_depends_on_data(op, given, result)
    if op in ("index", "index_put"):
        as_index_tensors(given)
        masks = [index for index in given["indices"] if index.dtype == torch.bool]
        if masks and (op == "index" or given["values"].ndim > given["self"].ndim - masks[0].ndim):
            raise Unwritable("a mask that gives a shape")
    if op == "batch_norm":
        if not given.get("training"):
            raise Unwritable("running statistics")
        if given["input"].shape == (0,):
            raise Unwritable("no dimension of channels")
        given = {name: value for name, value in given.items() if not name.startswith("running_")}
    if op.endswith("_norm") and "bias" in given and "weight" not in given:
        given = {"input": given["input"], "weight": torch.ones_like(given["bias"]).detach(), **given}
    if "pos_weight" in given and "weight" not in given:
        given["weight"] = 1
    call = Call(op, [], {})
    for name, value in given.items():
        if isinstance(value, Tensor):
            call.operands.append(value)
        elif name in ("tensors", "indices"):
            call.operands += value
        else:
            call.args[name] = str(value) if isinstance(value, torch.dtype) else value
    if any(x.is_complex() for x in call.operands):
        raise Unwritable("complex numbers")
    if any(x.numel() > MOST_ELEMENTS for x in [*call.operands, *([] if result is None else [result])]):
        raise Unwritable(f"more than {MOST_ELEMENTS} elements")
    return call


def data_of(x: Tensor) -> list[Any]:
    return [v if math.isfinite(v) else str(v) for v in x.detach().flatten().tolist()]


def declared(x: Tensor, mesh: Sequence[int], source: random.Random, may_be_partial: bool = False) -> dict[str, Any]:
    choices = ["R", *(f"S({dim})" for dim in range(x.ndim) for _ in range(2))]
    if may_be_partial and x.dtype == torch.float64 and x.isfinite().all():
        choices.append("P(sum)")
    placements = [source.choice(choices) for _ in mesh]
    return {"shape": list(x.shape), "dtype": str(x.dtype), "placements": placements, "data": data_of(x)}


def check_of(name: str, x: Tensor) -> dict[str, Any]:
    return {"op": "check", "in": [name], "expect": {"shape": list(x.shape), "dtype": str(x.dtype), "data": data_of(x)}}


def scenario_of(name: str, call: Call, outputs: Sequence[Tensor], source: random.Random) -> dict[str, Any]:
    """It checks each output, and the gradients of a random weighting of those that have one."""
    mesh = source.choice(MESHES)
    tensors = {f"x{i}": declared(x, mesh, source, call.op not in NEEDS_EXACT_DATA) for i, x in enumerate(call.operands)}
    results = [f"y{i}" for i in range(len(outputs))] or ["y"]
    steps: list[dict[str, Any]] = [{"op": call.op, "in": list(tensors), "args": call.args, "out": results}]
    steps += [check_of(result, y) for result, y in zip(results, outputs, strict=False)]
    scenario = {"name": name, "mesh": {"shape": mesh}, "tensors": tensors, "steps": steps}
    if not outputs or not outputs[0].requires_grad:
        return scenario
    which = source.choice([i for i, y in enumerate(outputs) if y.requires_grad])
    weights = torch.randn_like(outputs[which])
    leaves = {f"x{i}": x for i, x in enumerate(call.operands) if x.requires_grad}
    try:
        gradients = torch.autograd.grad(outputs[which], list(leaves.values()), weights, materialize_grads=True)
    except RuntimeError:
        # PyTorch has none of `bincount`, of `scatter` with "reduce", or of a source that is larger than its index.
        return scenario
    for leaf in leaves:
        tensors[leaf]["requires_grad"] = True
    tensors["weights"] = declared(weights, mesh, source)
    steps.append({"op": "mul", "in": [results[which], "weights"], "out": "weighted"})
    steps += [{"op": "sum", "in": ["weighted"], "out": "loss"}, {"op": "backward", "in": ["loss"]}]
    steps += [check_of(f"{leaf}.grad", gradient) for leaf, gradient in zip(leaves, gradients, strict=True)]
    return scenario
