"""Writes one call of an ATen op or a collective as steps."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DeviceMesh, DTensor

from ._aliasing import Aliasing
from ._private import dtensors
from ._private.collectives import group_of, named_arguments, reduction_of
from ._private.fragments import CaptureError, Fragment, express, tensors_in
from ._private.groups import placements_of, spell
from ._private.schemas import op_name, reads_values
from ._transcript import CONSTANT, OWN_VALUES, Transcript, all_same

_COLLECTIVES = {
    "all_reduce": "all_reduce",
    "all_reduce_": "all_reduce",
    "allreduce_": "all_reduce",
    "broadcast": "broadcast",
    "broadcast_": "broadcast",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}

Call = tuple[Any, Any, Any]


def is_collective(func: Any) -> bool:
    return func.namespace in ("c10d", "_c10d_functional") and op_name(func) in _COLLECTIVES


def dim_name(mesh: DeviceMesh, dim: int) -> str:
    return str(mesh.mesh_dim_names[dim] if mesh.mesh_dim_names else dim)


def _outline(fragment: Fragment) -> Any:
    return (
        [(step["op"], step["in"], step["out"]) for step in fragment.steps],
        list(fragment.constants),
        fragment.outputs,
    )


class CallSteps:
    def __init__(self, transcript: Transcript, aliasing: Aliasing) -> None:
        self._transcript = transcript
        self._aliasing = aliasing
        #: The calls, by op, whose rule could not be forced.
        self.unforced: Counter[str] = Counter()
        #: The first of them that computes anything: its line, an operand and its op.
        self.first_unforced: tuple[dict[str, Any], str, str] | None = None

    def write(self, call: Call, values: list[str], chosen: list[Any] | None, outputs: list[Any]) -> list[str]:
        """Gives a value for each of `outputs`. `chosen` is where DTensor brought the operands, if that is known."""
        func, args, kwargs = call
        if is_collective(func):
            return [self._write_collective(func, named_arguments(func, args, kwargs), values)]
        operands = tensors_in((args, kwargs))
        placed = next((operand for operand in operands if isinstance(operand, DTensor)), None)
        fragments = [express(func, *own) for own in dtensors.calls_by_rank(args, kwargs)]
        if len(fragments[0].outputs) != len(outputs):
            raise CaptureError(f"cannot capture {func}: its formula gives {len(fragments[0].outputs)} tensors")
        if not all_same([_outline(one) if placed is None else vars(one) for one in fragments]):
            raise CaptureError(f"cannot capture {func}: the ranks give it numbers of their own")
        step = self._transcript.step
        if placed is None:
            return self._inline(
                fragments, values, lambda own: step(OWN_VALUES, [], *({"value": one} for one in own)), False
            )

        mesh = self._transcript.on_mesh(placed.device_mesh)
        values = [
            value if isinstance(operand, DTensor) else step("from_local", [value], mesh)
            for operand, value in zip(operands, values, strict=True)
        ]
        if chosen is not None and len(chosen) == len(operands):
            forced = self._write_forced(call, fragments[0], values, chosen, outputs, placed.device_mesh)
            if forced is not None:
                return forced
        self.unforced[str(func)] += 1
        if self.first_unforced is None and reads_values(func):
            self.first_unforced = (self._transcript.source, values[0], str(func))
        results = self._inline(
            fragments[:1], values, lambda own: step(CONSTANT, [], {"value": own[0], **mesh}, is_placed=True), True
        )
        return [self._placed_like(value, output) for value, output in zip(results, outputs, strict=True)]

    def _placed_like(self, value: str, output: torch.Tensor) -> str:
        """A special handler may give a plain tensor, which is then the same on all ranks."""
        step = self._transcript.step
        if isinstance(output, DTensor):
            return step("redistribute", [value], {"placements": placements_of(output)})
        return step("to_local", [step("redistribute", [value], {"placements": {}})])

    def _write_forced(
        self, call: Call, fragment: Fragment, values: list[str], chosen: Any, outputs: Any, mesh: DeviceMesh
    ) -> list[str] | None:
        """One step with PyTorch's rule; None if ranks would run other steps than one device does."""
        func, args, kwargs = call
        operands = tensors_in((args, kwargs))
        steps, inputs = fragment.steps, [f"in{i}" for i in range(len(values))]
        if fragment.constants or not steps:
            return None
        if len(steps) == 1 and steps[0]["in"] == inputs:
            op, own_args, body = steps[0]["op"], steps[0]["args"], None
        else:
            shapes = [dtensors.first_shard_shape(one.shape, mesh, at) for one, at in zip(operands, chosen, strict=True)]
            try:
                if express(func, args, kwargs, shapes).steps != steps:
                    return None
            except CaptureError:
                return None
            op, own_args, body = op_name(func).strip("_"), {}, {"in": inputs, "out": fragment.outputs, "steps": steps}
        sides = [[map(spell, placements) for placements in chosen], map(placements_of, outputs)]
        rule = " -> ".join(", ".join(f"[{', '.join(one)}]" for one in side) for side in sides)
        results = [self._transcript.fresh() for _ in outputs]
        self._transcript.add(op, values, results, [own_args], is_placed=True, rule=rule, body=body)
        return results

    def _inline(
        self,
        fragments: list[Fragment],
        operands: list[str],
        constant: Callable[[list[torch.Tensor]], str],
        is_placed: bool,
    ) -> list[str]:
        """`fragments` has one for all ranks, or one for each."""
        values = {f"in{index}": value for index, value in enumerate(operands)}
        values.update({name: constant([one.constants[name] for one in fragments]) for name in fragments[0].constants})
        for twins in zip(*(fragment.steps for fragment in fragments), strict=True):
            values.update({name: self._transcript.fresh() for name in twins[0]["out"]})
            inputs, results = ([values[name] for name in twins[0][side]] for side in ("in", "out"))
            self._transcript.add(twins[0]["op"], inputs, results, [one["args"] for one in twins], is_placed=is_placed)
        return [values[name] for name in fragments[0].outputs]

    def _write_collective(self, func: Any, arguments: dict[str, Any], values: list[str]) -> str:
        root, group = self._transcript.root, group_of(arguments)
        dims = [dim for dim in range(root.ndim) if root.get_group(dim) == group] if root else []
        if root is None or not dims or len(set(arguments.get("input_split_sizes") or [0])) > 1:
            raise CaptureError(f"cannot capture {func}: it must be over a dimension of the mesh, with equal splits")
        op = _COLLECTIVES[op_name(func)]
        args: dict[str, Any] = {"mesh_dim": dim_name(root, dims[0])}
        if "reduce_op" in arguments:
            args["reduce_op"] = reduction_of(arguments)
        if op == "broadcast":
            args["src"] = arguments.get("root_rank", arguments.get("src"))
        return self._transcript.step(op, values, args)
