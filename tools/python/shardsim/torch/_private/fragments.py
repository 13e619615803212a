"""Writes one ATen call as steps of a scenario, from its operands' shapes and dtypes alone."""

from collections.abc import Sequence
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
from .layer_formulas import LAYER_FORMULAS
from .size_free_formulas import SIZE_FREE_FORMULAS
from .sized_formulas import sized_formula

_OP_PARAMS = _core.op_params()
_RENAMED = {
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "_to_copy": "to",
    "_unsafe_view": "view",
    "alias": "clone",
    "lift_fresh": "clone",
    "empty_like": "zeros_like",
    "split_with_sizes": "split",
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "_grouped_mm": "grouped_mm",
    "_index_put_impl": "index_put",
    "_unsafe_index": "index",
    "_unsafe_index_put": "index_put",
    "log_sigmoid": "logsigmoid",
    "max_pool2d_with_indices": "max_pool2d",
    "clamp_min": "clamp",
    "clamp_max": "clamp",
}
# The prover knows more of these, which mean the same on bools.
_LOGICAL = {"bitwise_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_RENAMED_ARGS = {"split_sizes": "split_size"}
# These say how a result is stored or computed, not what it is.
_IGNORED_ARGS = {
    *("memory_format", "layout", "device", "pin_memory", "non_blocking", "implicit", "sparse", "sparse_grad"),
    *("unsafe", "path"),
}
_DEEPEST_EXPANSION = 24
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


def is_random(func: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func._opname


def _restated(name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Under shardsim's name for the op, with its arguments; None if that op means something else."""
    op, tensors = _RENAMED.get(name, name), tensors_in(arguments)
    if op in _LOGICAL and len(tensors) == len(arguments) and all(one.dtype == torch.bool for one in tensors):
        return _LOGICAL[op], arguments
    if op == "convolution" and not arguments["transposed"]:
        kept = {key: value for key, value in arguments.items() if key not in ("transposed", "output_padding")}
        return f"conv{arguments['weight'].ndim - 2}d", kept
    if name == "max_pool2d_with_indices":
        return op, {**arguments, "return_indices": True}
    if op in ("index", "index_put"):
        if any(one.dtype in (torch.bool, torch.uint8) for one in tensors_in(arguments["indices"])):
            return None
        dims = [dim for dim, index in enumerate(arguments["indices"]) if index is not None]
        return op, arguments if dims == list(range(len(dims))) else {**arguments, "dims": dims}
    if op == "binary_cross_entropy_with_logits" and len(tensors) == 3 and arguments.get("weight") is None:
        return op, {**arguments, "weight": 1}
    # These take other operands, or a size that the data decide.
    is_unlike = op in ("batch_norm", "bincount", "one_hot") or (op == "repeat_interleave" and "self" not in arguments)
    return None if is_unlike or (op == "grouped_mm" and tensors_in(arguments.get("bias"))) else (op, arguments)


def as_built_in(name: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The op and "args" that mean the same as a call of the ATen op `name`, if there are any."""
    restated = _restated(name, arguments)
    if restated is None or restated[0] not in _OP_PARAMS or "out" in arguments:
        return None
    op, arguments = restated
    args: dict[str, Any] = {}
    for key, value in arguments.items():
        key = _RENAMED_ARGS.get(key, key)
        if value is None or key in _IGNORED_ARGS or tensors_in(value) or (key == "half_to_float" and not value):
            continue
        if key == "stride" and not value:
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
    if func.namespace == "aten" and func._opname in LAYER_FORMULAS:
        return LAYER_FORMULAS[func._opname]
    if (custom := OPDEFS.get(func._schema.name)) is not None:
        return custom._backend_fns.get("cpu", custom._init_fn) if func._schema.is_mutable is False else None
    if func._can_decompose():
        return func.decompose
    return decomposition_table.get(func)


def _functional_name(func: Any) -> str:
    name = str(func._opname)
    if name.endswith("__"):
        return f"__{name[3:]}" if func._schema.is_mutable else name
    return name.removesuffix("_")


def _outline_of(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def _grouped_product_outline(a: torch.Tensor, b: torch.Tensor, offs: Any = None, *_: Any, **__: Any) -> torch.Tensor:
    """PyTorch's own takes only the dtypes and strides of its GPU kernel."""
    groups = [] if a.ndim != b.ndim else [len(a if offs is None else offs)]
    return torch.empty(*groups, a.shape[-2], b.shape[-1], dtype=a.dtype, device="meta")


class _Tracer(TorchDispatchMode):
    def __init__(self, operands: list[torch.Tensor], sizes: Sequence[int]) -> None:
        super().__init__()
        self._sizes = list(sizes)
        #: The calls that are being written as others, outermost first.
        self._expanding: list[tuple[Any, str]] = []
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

    def _next_size(self) -> int:
        if not self._sizes:
            raise CaptureError("a shape inside it depends on data")
        return self._sizes.pop(0)

    def _expand(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """PyTorch's own decomposition comes before a size-free formula, as it rounds where the kernel does."""
        spare = SIZE_FREE_FORMULAS.get(_functional_name(func)) if func.namespace == "aten" else None
        steps, constants = list(self.fragment.steps), dict(self.fragment.constants)
        try:
            return self._run(sized_formula(func, self._next_size) or _formula_for(func), func, args, kwargs)
        except CaptureError:
            if spare is None:
                raise
        self.fragment.steps, self.fragment.constants = steps, constants
        return self._run(spare, func, args, kwargs)

    def _run(self, formula: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        call = (func, repr(tree_map_only(torch.Tensor, _outline_of, (args, kwargs))))
        # PyTorch defines many a kernel by a primitive, and that primitive by the kernel.
        is_circular = call in self._expanding or len(self._expanding) == _DEEPEST_EXPANSION
        self._expanding.append(call)
        try:
            with self:
                result = NotImplemented if formula is None or is_circular else formula(*args, **kwargs)
        finally:
            self._expanding.pop()
        if result is NotImplemented:
            cause = ", and PyTorch's decomposition of it leads back to it" if is_circular else ""
            raise CaptureError(f"{func} has no equivalent among shardsim's ops{cause}")
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        arguments = named_arguments(func, args, kwargs)
        operands = tensors_in(list(arguments.values()))
        if is_random(func):
            raise CaptureError(f"{func} draws numbers inside another op, where they cannot be read from PyTorch")
        if not operands or func._opname.startswith("new_"):
            return self._make(func, args, kwargs)
        is_in_place = func._schema.is_mutable and isinstance(args[0], torch.Tensor)
        if is_in_place and id(args[0]) in self._bases:
            raise CaptureError(f"{func} changes a tensor that has a view")

        may_be_built_in = func.namespace == "aten" and func not in FORMULAS
        built_in = as_built_in(_functional_name(func), arguments) if may_be_built_in else None
        if built_in is None:
            result = self._expand(func, args, kwargs)
            if func.is_view:
                self._bases.update(map(id, (args[0], *tensors_in(result))))
            if not is_in_place:
                return result
            self._names[id(args[0])] = (args[0], self.name(result))
            return args[0]

        step = {"op": built_in[0], "in": [self.name(operand) for operand in operands], "args": built_in[1]}
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
        outline = _grouped_product_outline if built_in[0] == "grouped_mm" else func
        result = outline(*args, **{key: value for key, value in kwargs.items() if key != "device"})
        outputs = tensors_in(result)
        if any(dtype_name(output.dtype) not in DTYPES for output in outputs):
            raise CaptureError(f"{func} gives {outputs[0].dtype}, which scenarios do not have")
        step["out"] = [f"v{len(self.fragment.steps)}_{index}" for index in range(len(outputs))]
        self.fragment.steps.append(step)
        self._names.update({id(output): (output, name) for output, name in zip(outputs, step["out"], strict=True)})
        if func.is_view:
            self._bases.update(map(id, (args[0], *outputs)))
        return result


def express(func: Any, args: Any, kwargs: Any, shapes: list[Any], sizes: Sequence[int] = ()) -> Fragment:
    """The call, as it would be if its tensors had these shapes, and their data decided these sizes."""
    with _disable_current_modes(), torch.no_grad():
        remaining = iter(shapes)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda one: torch.empty(next(remaining), dtype=one.dtype, device="meta"), (args, kwargs)
        )
        tracer = _Tracer(tensors_in((args, kwargs)), sizes)
        try:
            result = tracer.__torch_dispatch__(func, (), args, kwargs)
        except (RuntimeError, NotImplementedError) as error:
            raise CaptureError(f"cannot capture {func}: {error}") from error
        tracer.fragment.outputs = [tracer.name(output) for output in tensors_in(result)]
        return tracer.fragment
