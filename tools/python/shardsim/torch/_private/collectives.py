"""What a call of a c10d op sends and receives, and how the order check is told of it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from .._source import frames
from .._tensors import DTYPES, dtype_name
from .groups import process_group

# By a word in the op's name, with the underscores taken out. The first that fits counts.
_KINDS = {
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "gather": "gather",
    "scatter": "scatter",
    "reduce": "reduce",
    "send": "send",
    "recv": "recv",
}
_ROOTED = ("gather", "scatter", "reduce")
REDUCTIONS = ("sum", "avg", "product", "min", "max")
_OTHER_REDUCTIONS = ("bitwise_and", "bitwise_or", "bitwise_xor", "premul_sum")


def named_arguments(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """In the schema's order, without those left to their defaults."""
    given = {**dict(zip((one.name for one in func._schema.arguments), args, strict=False)), **kwargs}
    return {one.name: given[one.name] for one in func._schema.arguments if one.name in given}


def _first(arguments: dict[str, Any], *names: str) -> Any:
    return next((arguments[name] for name in names if name in arguments), None)


def group_of(arguments: dict[str, Any]) -> Any:
    handle = _first(arguments, "process_group", "group_name")
    return None if handle is None else process_group(handle)


def name_of_reduction(theirs: str) -> str:
    """From the name of a `ReduceOp`, or a functional call's word for it."""
    name = theirs.lower()
    return {"band": "bitwise_and", "bor": "bitwise_or", "bxor": "bitwise_xor"}.get(name, name)


def reduction_of(arguments: dict[str, Any]) -> str:
    reduction = arguments.get("reduce_op", "sum")
    return reduction.lower() if isinstance(reduction, str) else (*REDUCTIONS, *_OTHER_REDUCTIONS)[reduction.op()]


def carried_parameters() -> str:
    """The parameters of the FSDP unit whose collective this is."""
    for frame in frames():
        if frame.f_code.co_name in ("foreach_all_gather", "foreach_reduce"):
            return ", ".join(str(parameter._param_fqn) for parameter in frame.f_locals["fsdp_params"])
    return ""


def factor_of(reduction: dist.ReduceOp) -> Any:
    """Of a `premul_sum`. Older releases show it only to pickle."""
    return reduction.__getstate__()[1]


def _premultiplier() -> Any:
    """An op is given its reduction boxed, without the factor, which the caller's options still have."""
    options: Iterator[Any] = (frame.f_locals.get("opts") for frame in frames())
    return next((factor_of(one.reduceOp) for one in options if hasattr(one, "reduceOp")), 1)


def _format_dtype(dtype: torch.dtype) -> tuple[str, str]:
    """A dtype that the format has, and the real one's name if that is another."""
    name = dtype_name(dtype)
    return (name, "") if name in DTYPES else ("int64", f"as {name}")


@dataclass
class Lane:
    """One operand's way through a call. Its inputs count as one run of elements, and so do its outputs."""

    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    #: The elements that go to each member, and come from each. A list of one number serves every member.
    sent: list[int]
    received: list[int]
    #: Whether each member gets its own stretch of the inputs, and not all of them.
    is_cut: bool = False


@dataclass
class Transfer:
    """One rank's side of a collective, a send or a receive."""

    kind: str
    group_name: str
    members: list[int]
    #: This rank's place among the members, and that of the root or the peer.
    place: int
    other: int | None
    lanes: list[Lane] = field(default_factory=list)
    reduction: str | None = None
    #: What this rank's inputs are multiplied by before a `premul_sum`.
    factor: Any = 1
    is_uneven: bool = False
    tag: str = ""

    @property
    def is_message(self) -> bool:
        return self.kind in ("send", "recv")

    @property
    def inputs(self) -> list[torch.Tensor]:
        return [tensor for lane in self.lanes for tensor in lane.inputs]

    @property
    def outputs(self) -> list[torch.Tensor]:
        return [tensor for lane in self.lanes for tensor in lane.outputs]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _shares(buffers: Any, members: int, splits: list[int] | None = None) -> list[int]:
    """The elements for each member, in a list of tensors or along the first dimension of one."""
    if isinstance(buffers, list):
        if len(buffers) != members:
            raise ValueError(f"expected a tensor for each of the group's {members} members, not {len(buffers)}")
        return [buffer.numel() for buffer in buffers]
    if not splits:
        if buffers.numel() % members != 0:
            raise ValueError(f"a tensor of shape {list(buffers.shape)} cannot be cut into {members} equal parts")
        return [buffers.numel() // members]
    if len(splits) != members or sum(splits) != len(buffers):
        raise ValueError(f"split sizes {splits} do not cut a length of {len(buffers)} for {members} members")
    return [rows * math.prod(buffers.shape[1:]) for rows in splits]


def _lane(transfer: Transfer, given: Any, filled: Any, arguments: dict[str, Any]) -> Lane:
    members, is_root = len(transfer.members), transfer.place == transfer.other

    def only_other(tensor: torch.Tensor) -> list[int]:
        return [tensor.numel() * (place == transfer.other) for place in range(members)]

    match transfer.kind:
        case "all_reduce":
            return Lane([given], [given], [given.numel()], [given.numel()])
        case "all_gather":
            return Lane([given], _as_list(filled), [given.numel()], _shares(filled, members))
        case "reduce_scatter":
            return Lane(_as_list(given), [filled], _shares(given, members), [filled.numel()], is_cut=True)
        case "all_to_all":
            sent = _shares(given, members, arguments.get("input_split_sizes"))
            received = _shares(filled, members, arguments.get("output_split_sizes"))
            return Lane(_as_list(given), _as_list(filled), sent, received, is_cut=True)
        case "broadcast" if is_root:
            return Lane([given], [], [given.numel()], only_other(given))
        case "broadcast" | "recv":
            return Lane([], [given], [0], only_other(given))
        case "reduce" if is_root:
            return Lane([given], [given], only_other(given), [given.numel()])
        case "gather" if is_root:
            return Lane([given], _as_list(filled), only_other(given), _shares(filled, members))
        case "scatter" if is_root:
            return Lane(_as_list(given), [filled], _shares(given, members), only_other(filled), is_cut=True)
        case "scatter":
            return Lane([], [filled], [0], only_other(filled))
    return Lane([given], [], only_other(given), [0])


def transfer_of(op: str, arguments: dict[str, Any]) -> Transfer:
    """Raises ValueError for buffers that do not fit the group, as a real backend would."""
    if op == "recv_any_source_":
        raise NotImplementedError("a receive from any source has no one order to check; give it a src")
    group = group_of(arguments)
    transfer = Transfer(
        next(kind for word, kind in _KINDS.items() if word in op.replace("_", "")),
        "" if group == dist.group.WORLD else group.group_name,
        dist.get_process_group_ranks(group),
        group.rank(),
        _first(arguments, "root_rank", "src", "dst"),
    )
    transfer.tag = str(arguments["tag"] or "") if transfer.is_message else carried_parameters()
    if "reduce_op" in arguments:
        transfer.reduction = reduction_of(arguments)
        if transfer.reduction == "premul_sum":
            transfer.factor = _premultiplier()
    inputs = _first(arguments, "input", "inputs", "input_tensor", "input_tensors", "input_list", "tensors")
    outputs = _first(arguments, "output", "outputs", "output_tensor", "output_tensors", "output_lists")
    add_lanes(transfer, inputs, outputs, arguments)
    return transfer


def add_lanes(transfer: Transfer, inputs: Any, outputs: Any, arguments: dict[str, Any]) -> None:
    """From buffers as a c10d op takes them. Only an `all_to_all` reads `arguments`, for its split sizes."""
    if transfer.kind == "barrier":
        return
    if transfer.kind == "all_to_all":
        transfer.lanes = [_lane(transfer, inputs, outputs, arguments)]
        transfer.is_uneven = isinstance(inputs, list) or bool(arguments["input_split_sizes"])
        return
    # Only the root has the lists of a gather or a scatter.
    pairs = itertools.zip_longest(_as_list(inputs), _as_list(outputs))
    transfer.lanes = [_lane(transfer, given, filled, arguments) for given, filled in pairs]
    transfer.is_uneven = transfer.kind == "all_gather" and any(len(set(one.received)) > 1 for one in transfer.lanes)


def _totals(by_lane: list[list[int]]) -> list[int]:
    longest = max(map(len, by_lane))
    totals = [sum(counts[place % len(counts)] for counts in by_lane) for place in range(longest)]
    return totals[:1] if len(set(totals)) == 1 else totals


def describe(transfer: Transfer) -> dict[str, Any]:
    """In the form that the order check reads."""
    # The tensors that every member has, and has as many of.
    shown = transfer.outputs if transfer.kind == "scatter" else transfer.inputs or transfer.outputs
    shown = shown[:1] if transfer.kind == "all_to_all" else shown
    dtype, real_dtype = _format_dtype(shown[0].dtype) if shown else ("float32", "")
    call: dict[str, Any] = {
        "op": transfer.kind,
        "group": transfer.members,
        "group_name": transfer.group_name,
        "dtype": dtype,
    }
    if transfer.is_message:
        peer = transfer.members[transfer.other or 0]
        return {**call, "peer": peer, "shape": list(shown[0].shape), "tag": f"{transfer.tag} {real_dtype}".strip()}

    reduction = transfer.reduction or "sum"
    details = [
        transfer.kind if transfer.kind in _ROOTED else "",
        real_dtype,
        "" if transfer.other is None else f"with root {transfer.other}",
        f"reducing by {reduction}" if reduction in _OTHER_REDUCTIONS or transfer.kind == "reduce" else "",
    ]
    if transfer.kind not in ("all_reduce", "broadcast", "reduce", "barrier"):
        call["sent"] = _totals([lane.sent for lane in transfer.lanes])
        call["received"] = _totals([lane.received for lane in transfer.lanes])
        call["uneven"] = transfer.is_uneven
    return {
        **call,
        "op": "exchange" if transfer.kind in _ROOTED else transfer.kind,
        "shapes": [list(tensor.shape) for tensor in shown],
        "reduce_op": reduction if reduction in REDUCTIONS else "sum",
        "detail": ", ".join(filter(None, details)),
        "tag": transfer.tag,
    }
