"""Looks at the ATen calls that a callable makes, and takes the rounding out of them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._versions import installed

_NARROW = (torch.float32, torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class AtenCall:
    #: Without an in-place op's "_".
    name: str
    #: By name, in the schema's order, with the defaults. Tensors are as they were before the call.
    arguments: dict[str, Any]
    #: The names of those that the schema gives as sizes or positions.
    integers: frozenset[str] = frozenset()
    is_pointwise: bool = False
    #: Whether it may add floats up, in an order that depends on their shapes.
    may_sum: bool = False
    #: Whether it would mean something else in float64: it is a custom op, or reads the bits of a float.
    needs_its_dtypes: bool = False
    gives_narrow_floats: bool = False


def _named(func: Any, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any]]:
    for index, parameter in enumerate(func._schema.arguments):
        yield parameter, args[index] if index < len(args) else kwargs.get(parameter.name, parameter.default_value)


def _tensors_of(value: Any) -> list[torch.Tensor]:
    return [one for one in tree_leaves(value) if isinstance(one, torch.Tensor)]


class _Listener(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[AtenCall] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = list(_named(func, args, kwargs or {}))
        arguments = {one.name: value.clone() if isinstance(value, torch.Tensor) else value for one, value in named}
        is_pointwise = torch.Tag.pointwise in func.tags
        takes_floats = any(one.is_floating_point() for one in _tensors_of(args))
        result = None
        try:
            result = func(*args, **(kwargs or {}))
            return result
        finally:
            self.calls.append(
                AtenCall(
                    func._opname.removesuffix("_"),
                    arguments,
                    frozenset(one.name for one, _ in named if "int" in str(one.real_type).lower()),
                    is_pointwise,
                    takes_floats and not (is_pointwise or func.is_view or func is torch.ops.aten._to_copy.default),
                    func.namespace != "aten" or func is torch.ops.aten.view.dtype,
                    any(one.dtype in _NARROW for one in _tensors_of(result)),
                )
            )


def _slices_in(tensor: torch.Tensor, index: Any) -> Iterator[AtenCall]:
    """Each slice of `tensor[index]`, as a call on a vector of that dimension's size."""

    def dims_taken(item: Any) -> int:
        if isinstance(item, torch.Tensor) and item.dtype == torch.bool:
            return int(item.ndim)
        return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1

    items = index if isinstance(index, tuple) else (index,)
    dim = 0
    for item in items:
        if isinstance(item, slice):
            bounds = {"start": item.start, "end": item.stop, "step": item.step}
            vector = torch.zeros(tensor.shape[dim], dtype=torch.bool)
            yield AtenCall("slice", {"self": vector, "dim": 0, **bounds}, frozenset(bounds))
        dim += tensor.ndim - sum(map(dims_taken, items)) if item is Ellipsis else dims_taken(item)


class _IndexListener(TorchFunctionMode):
    """Python's indexing makes no ATen call for a slice that keeps everything, which would hide `x[:4096]`."""

    def __init__(self, calls: list[AtenCall]) -> None:
        super().__init__()
        self.calls = calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        known = len(self.calls)
        result = func(*args, **(kwargs or {}))
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            others = [call for call in self.calls[known:] if call.name != "slice"]
            self.calls[known:] = [*others, *_slices_in(args[0], args[1])]
        return result


class _Widener(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def wide(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.double() if tensor.dtype in _NARROW else tensor

        kwargs = kwargs or {}
        # A write must reach the tensor itself, and so must one through a view of it.
        is_aliased = [(value, one.alias_info is not None) for one, value in _named(func, args, kwargs)]
        kept = {id(tensor) for value, aliased in is_aliased if aliased for tensor in _tensors_of(value)}
        args, kwargs = tree_map_only(torch.Tensor, lambda one: one if id(one) in kept else wide(one), (args, kwargs))
        args, kwargs = tree_map_only(torch.dtype, lambda one: torch.float64 if one in _NARROW else one, (args, kwargs))
        result = func(*args, **kwargs)
        return result if kept else tree_map_only(torch.Tensor, wide, result)


def calls_made_by(action: Callable[[], object]) -> tuple[list[AtenCall], bool]:
    """Those up to any that raised, and whether none did."""
    with _Listener() as listener, _IndexListener(listener.calls):
        try:
            action()
        except Exception:
            return listener.calls, False
    return listener.calls, True


def surviving_empty_shards() -> AbstractContextManager[Any]:
    """Before 2.12, the CPU's flash attention kills the process on a shard with no heads."""
    return sdpa_kernel(SDPBackend.MATH) if installed() < (2, 12) else nullcontext()


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with float64 in place of every narrower float that it makes or casts to."""

    def widened(*tensors: torch.Tensor) -> Any:
        with _Widener():
            return function(*tensors)

    return widened
