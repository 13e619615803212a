"""Records what one rank communicates, in the form that the order check reads."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._source import frames, user_line
from .._tensors import DTYPES, dtype_name
from .groups import process_group

_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
# By a word in the op's name, with the underscores taken out. The first that fits counts.
_KINDS = {
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
}
_REDUCTIONS = {0: "sum", 1: "avg", 2: "product", 3: "min", 4: "max"}


def named_arguments(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """In the schema's order, without those left to their defaults."""
    given = {**dict(zip((one.name for one in func._schema.arguments), args, strict=False)), **kwargs}
    return {one.name: given[one.name] for one in func._schema.arguments if one.name in given}


def _first(arguments: dict[str, Any], *names: str) -> Any:
    return next((arguments[name] for name in names if name in arguments), None)


def group_of(arguments: dict[str, Any]) -> Any:
    handle = _first(arguments, "process_group", "group_name")
    return None if handle is None else process_group(handle)


def reduction_of(arguments: dict[str, Any]) -> str:
    reduction = arguments.get("reduce_op", "sum")
    return reduction.lower() if isinstance(reduction, str) else _REDUCTIONS.get(reduction.op(), f"op {reduction.op()}")


def _carried_parameters() -> str:
    """The parameters of the FSDP unit whose collective this is."""
    for frame in frames():
        if frame.f_code.co_name in ("foreach_all_gather", "foreach_reduce"):
            return ", ".join(str(parameter._param_fqn) for parameter in frame.f_locals["fsdp_params"])
    return ""


def _format_dtype(dtype: torch.dtype) -> tuple[str, str]:
    """A dtype that the format has, and the real one's name if that is another."""
    name = dtype_name(dtype)
    return (name, "") if name in DTYPES else ("int64", f"as {name}")


def _describe_collective(op: str, arguments: dict[str, Any], group: Any) -> dict[str, Any]:
    kind = next((kind for word, kind in _KINDS.items() if word in op.replace("_", "")), "exchange")
    operands = _first(arguments, "input", "inputs", "input_tensor", "input_tensors", "input_list", "tensors")
    tensors = [] if kind == "barrier" else tree_leaves(operands or []) if isinstance(operands, list) else [operands]
    tensors = [tensor for tensor in tensors if tensor is not None]
    dtype, details = "float32", [op.strip("_")] if kind == "exchange" else []
    if tensors:
        dtype, real_dtype = _format_dtype(tensors[0].dtype)
        details.append(real_dtype)
    root = _first(arguments, "root_rank", "src")
    details.append("" if root is None else f"with root {root}")
    reduction = reduction_of(arguments)
    if reduction not in _REDUCTIONS.values():
        details.append(f"reducing by {reduction}")
        reduction = "sum"

    # Only the root has a scatter's inputs, and an all-to-all may send each rank another amount.
    shapes = [list(tensor.shape) for tensor in tensors]
    if op == "scatter_":
        shapes = [list(tensor.shape) for tensor in arguments["output_tensors"]]
        dtype = _format_dtype(arguments["output_tensors"][0].dtype)[0]
    elif op == "alltoall_" or arguments.get("input_split_sizes"):
        shapes = [shapes[0][1:]]
    return {
        "op": kind,
        "group": dist.get_process_group_ranks(group),
        "dtype": dtype,
        "shapes": shapes,
        "reduce_op": reduction,
        "detail": ", ".join(filter(None, details)),
        "tag": _carried_parameters(),
    }


class _Request:
    """Stands for the handle of a send or receive, to see when it is waited for."""

    def __init__(self, work: Any, on_wait: Callable[[], None]) -> None:
        self._work = work
        self._on_wait = on_wait

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        self._on_wait()
        return self._work.wait(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []

    def add(self, call: dict[str, Any]) -> None:
        self.calls.append({**call, **user_line(), "iteration": 0})

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if any(issubclass(kind, DTensor) for kind in types):
            # DTensor goes first, and the collectives that it makes come back here.
            return NotImplemented
        op = func._opname
        if func.namespace in _NAMESPACES and op not in ("send", "recv_"):
            if op == "recv_any_source_":
                raise NotImplementedError("a receive from any source has no one order to check; give it a src")
            arguments = named_arguments(func, args, kwargs or {})
            if (group := group_of(arguments)) is not None:
                self.add(_describe_collective(op, arguments, group))
        return func(*args, **(kwargs or {}))

    def watching(self, op: str) -> Callable[..., _Request]:
        original = getattr(dist.ProcessGroup, op)

        def post(group: Any, tensors: list[torch.Tensor], peer: int, tag: int) -> _Request:
            index = len(self.calls)
            dtype, real_dtype = _format_dtype(tensors[0].dtype)
            self.add(
                {
                    "op": op,
                    "peer": dist.get_global_rank(group, peer),
                    "dtype": dtype,
                    "shape": list(tensors[0].shape),
                    "tag": f"{tag or ''} {real_dtype}".strip(),
                }
            )
            return _Request(original(group, tensors, peer, tag), lambda: self.add({"op": "wait", "for": index}))

        return post


@contextmanager
def recording() -> Iterator[list[dict[str, Any]]]:
    with ExitStack() as stack:
        recorder = Recorder()
        for op in ("send", "recv"):
            stack.enter_context(mock.patch.object(dist.ProcessGroup, op, recorder.watching(op)))
        stack.enter_context(recorder)
        yield recorder.calls
