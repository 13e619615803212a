"""Writes one ATen call as steps of a scenario, from its operands' shapes and dtypes alone."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ... import _core
from .._tensors import DTYPES, dtype_name
from .collectives import named_arguments
from .formulas import FORMULAS

_OP_PARAMS = _core.op_params()
_RENAMED = {
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "_safe_softmax": "softmax",
    "_to_copy": "to",
    "_unsafe_view": "view",
    "alias": "clone",
    "lift_fresh": "clone",
    "empty_like": "zeros_like",
    "split_with_sizes": "split",
    "bitwise_not": "logical_not",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "clamp_min": "clamp",
    "clamp_max": "clamp",
}
_RENAMED_ARGS = {"split_sizes": "split_size"}
# These say how a result is stored or computed, not what it is.
_IGNORED_ARGS = {"memory_format", "layout", "device", "pin_memory", "non_blocking", "implicit", "sparse", "sparse_grad"}
_REDUCTIONS = ("none", "mean", "sum")


class CaptureError(RuntimeError):
    """Something in the program cannot be written as a scenario."""


@dataclass
class Fragment:
    """Its operands are called `in0`, `in1`, ... in the order of the call's tensors."""

    steps: list[dict[str, Any]] = field(default_factory=list)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    #: One for each tensor that the call returns.
    outputs: list[str] = field(default_factory=list)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def as_built_in(name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The op and "args" that mean the same as a call of the ATen op `name`, if there are any."""
    op = _RENAMED.get(name, name)
    is_bitwise = name.startswith("bitwise") and arguments["self"].dtype != torch.bool
    if op not in _OP_PARAMS or is_bitwise or "out" in arguments:
        return None
    args: dict[str, Any] = {}
    for key, value in arguments.items():
        key = _RENAMED_ARGS.get(key, key)
        if value is None or key in _IGNORED_ARGS or tensors_in(value) or (key == "half_to_float" and not value):
            continue
        if key not in _OP_PARAMS[op]:
            return None
        if isinstance(value, torch.dtype):
            value = dtype_name(value)
        args[key] = _REDUCTIONS[value] if key == "reduction" else value
    if op == "clamp" and arguments.get("min") is None and tensors_in(arguments.get("max")):
        op = "minimum"
    return ("clone", {}) if op == "to" and not args else (op, args)


def _formula_for(func: Any) -> Any:
    if func in FORMULAS:
        return FORMULAS[func]
    if (custom := OPDEFS.get(func._schema.name)) is not None:
        return custom._backend_fns.get("cpu", custom._init_fn) if func._schema.is_mutable is False else None
    if func._can_decompose():
        return func.decompose
    return decomposition_table.get(func)


class _Tracer(TorchDispatchMode):
    def __init__(self, operands: list[torch.Tensor]) -> None:
        super().__init__()
        self.fragment = Fragment()
        # Holding the tensors keeps their ids their own.
        self._names = {id(tensor): (tensor, f"in{index}") for index, tensor in enumerate(operands)}
        self._bases: set[int] = set()

    def name(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._names:
            self._add_constant(tensor, tensor)
        return self._names[id(tensor)][1]

    def _add_constant(self, stand_in: torch.Tensor, value: torch.Tensor) -> None:
        name = f"constant{len(self.fragment.constants)}"
        self.fragment.constants[name] = value
        self._names[id(stand_in)] = (stand_in, name)

    def _make(self, func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        """A tensor that depends on no operand's values."""
        args = tree_map_only(torch.Tensor, lambda like: torch.empty((), dtype=like.dtype), args)
        value = func(*args, **{**kwargs, "device": "cpu"})
        stand_in = value.to("meta")
        self._add_constant(stand_in, value.zero_() if "empty" in func._opname else value)
        return stand_in

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        arguments = named_arguments(func, args, kwargs)
        operands = tensors_in(list(arguments.values()))
        if not operands or func._opname.startswith("new_"):
            return self._make(func, args, kwargs)
        is_in_place = func._schema.is_mutable
        if is_in_place and id(args[0]) in self._bases:
            raise CaptureError(f"{func} changes a tensor that has a view")

        may_be_built_in = func.namespace == "aten" and func not in FORMULAS
        built_in = as_built_in(func._opname.removesuffix("_"), arguments) if may_be_built_in else None
        if built_in is None:
            formula = _formula_for(func)
            if formula is None:
                raise CaptureError(f"{func} has no equivalent among shardsim's ops")
            with self:
                result = formula(*args, **kwargs)
            if not is_in_place:
                return result
            self._names[id(args[0])] = (args[0], self.name(result))
            return args[0]

        step = {"op": built_in[0], "in": [self.name(operand) for operand in operands], "args": built_in[1]}
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        result = func(*args, **{key: value for key, value in kwargs.items() if key != "device"})
        outputs = tensors_in(result)
        if any(dtype_name(output.dtype) not in DTYPES for output in outputs):
            raise CaptureError(f"{func} gives {outputs[0].dtype}, which scenarios do not have")
        step["out"] = [f"v{len(self.fragment.steps)}_{index}" for index in range(len(outputs))]
        self.fragment.steps.append(step)
        self._names.update({id(output): (output, name) for output, name in zip(outputs, step["out"], strict=True)})
        if func.is_view:
            self._bases.update(map(id, (args[0], *outputs)))
        return result


def express(func: Any, args: Any, kwargs: Any, shapes: list[Any]) -> Fragment:
    """The call, as it would be if its tensors had these shapes."""
    with _disable_current_modes(), torch.no_grad():
        remaining = iter(shapes)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda one: torch.empty(next(remaining), dtype=one.dtype, device="meta"), (args, kwargs)
        )
        tracer = _Tracer(tensors_in((args, kwargs)))
        try:
            result = tracer.__torch_dispatch__(func, (), args, kwargs)
        except (RuntimeError, NotImplementedError) as error:
            raise CaptureError(f"cannot capture {func}: {error}") from error
        tracer.fragment.outputs = [tracer.name(output) for output in tensors_in(result)]
        return tracer.fragment
