"""Writes a call of a collective as steps."""

from typing import Any

import torch

from ._private import dtensors
from ._private.collectives import REDUCTIONS, group_of, reduction_of
from ._private.fragments import CaptureError, tensors_in
from ._private.schemas import is_same_value, op_name
from ._transcript import COLLECTIVES, OWN_VALUES, Transcript

_COLLECTIVES = {
    **dict.fromkeys(("all_reduce", "all_reduce_", "allreduce_"), "all_reduce"),
    **dict.fromkeys(("broadcast", "broadcast_"), "broadcast"),
    **dict.fromkeys(("all_gather_into_tensor", "_allgather_base_", "allgather_"), "all_gather"),
    **dict.fromkeys(("reduce_scatter_tensor", "_reduce_scatter_base_"), "reduce_scatter"),
    **dict.fromkeys(("all_to_all_single", "alltoall_base_"), "all_to_all"),
}
_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")


def is_collective(func: Any) -> bool:
    return func.namespace in _NAMESPACES and not is_same_value(func)


def arguments_by_rank(group: Any, **args: Any) -> list[dict[str, Any]]:
    """A group is known by its members, until every rank has said which it is in."""
    return [{"members": members, **args} for members in dtensors.members_by_rank(group)]


def _options(op: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if op == "broadcast":
        return {"src": arguments.get("root_rank", arguments.get("src"))}
    if "reduce_op" not in arguments:
        return {}
    if (reduction := reduction_of(arguments)) not in REDUCTIONS:
        raise CaptureError(f"cannot capture {op} by {reduction}, which scenarios do not have")
    return {"reduce_op": reduction}


def _split_sizes(transcript: Transcript, arguments: dict[str, Any]) -> list[str]:
    """The second operand of an `all_to_all`, if it needs one."""
    if not arguments.get("input_split_sizes"):
        return []
    by_rank = [own[0] for own, _, _ in dtensors.calls_by_rank((arguments["input_split_sizes"],), {})]
    # A real rank cannot tell from its own sizes that the others' are equal too.
    if dtensors.sees_every_rank() and len({size for sizes in by_rank for size in sizes}) == 1:
        return []
    with dtensors.outside_all_modes():
        values = [{"value": torch.tensor(sizes), "is_from_numbers": True} for sizes in by_rank]
    return [transcript.step(OWN_VALUES, [], *values)]


def write_collective(
    transcript: Transcript, func: Any, arguments: dict[str, Any], values: list[str], outputs: list[torch.Tensor]
) -> list[str]:
    """`values` are those of all the call's tensors, of which the buffers that it fills come first."""
    if (op := _COLLECTIVES.get(op_name(func))) is None:
        raise CaptureError(
            f"cannot capture {func}: of a program's own calls, a capture takes only {', '.join(COLLECTIVES)}, each of "
            "one tensor; the launcher takes any"
        )
    fills_buffers = func.namespace == "c10d" and op not in ("all_reduce", "broadcast")
    if len(values) != 1 + (len(outputs) if fills_buffers else 0):
        raise CaptureError(f"cannot capture {func} of several tensors at once")
    given, operand = values[-1], tensors_in(arguments)[-1]
    is_listed = op_name(func) == "allgather_"
    if is_listed or (op == "all_gather" and operand.ndim == 0):
        given = transcript.step("unsqueeze", [given], {"dim": 0})
    sizes = _split_sizes(transcript, arguments)
    result = transcript.step(op, [given, *sizes], *arguments_by_rank(group_of(arguments), **_options(op, arguments)))
    if is_listed:
        return [transcript.step("select", [result], {"dim": 0, "index": index}) for index in range(len(outputs))]
    if fills_buffers:
        # A buffer may be stacked or flat.
        shapes = [{"shape": list(part.shape)} for part in dtensors.plain_parts(outputs[0])]
        result = transcript.step("reshape", [result], *shapes)
    return [result]
