"""Writes one call of an ATen op or a collective as steps."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DeviceMesh, DTensor

from ._aliasing import Aliasing
from ._collective_steps import is_collective, write_collective
from ._names import Names
from ._private import dtensors
from ._private.collectives import named_arguments
from ._private.data_sizes import sizes_by_rank
from ._private.fragments import CaptureError, Fragment, express, tensors_in
from ._private.groups import has_shard_order, placements_of, spell
from ._private.schemas import op_name, reads_values
from ._transcript import CONSTANT, OWN_VALUES, Step, Transcript, all_same

Call = tuple[Any, Any, Any]


def _outline(fragment: Fragment) -> Any:
    return (
        [(step["op"], step["in"], step["out"]) for step in fragment.steps],
        list(fragment.constants),
        fragment.outputs,
    )


def _can_be_compared(result: torch.Tensor) -> bool:
    """Integers are often indices, whose ties PyTorch breaks its own way. A masked sum can be reduced only once."""
    return result.is_floating_point() and not (isinstance(result, DTensor) and "P(masked)" in placements_of(result))


class CallSteps:
    def __init__(self, transcript: Transcript, aliasing: Aliasing, names: Names) -> None:
        self._transcript = transcript
        self._aliasing = aliasing
        self._names = names
        #: The calls, by op, whose rule could not be forced.
        self.unforced: Counter[str] = Counter()
        #: The steps that compare their results with PyTorch's.
        self.compared: list[Step] = []
        #: The first call whose result could not be compared with PyTorch's: its line, an operand and its op.
        self.first_uncompared: tuple[dict[str, Any], str, str] | None = None

    def write(self, call: Call, values: list[str], chosen: list[Any] | None, outputs: list[Any]) -> list[str]:
        """Gives a value for each of `outputs`. `chosen` is where DTensor brought the operands, if that is known."""
        func, args, kwargs = call
        if is_collective(func):
            return write_collective(self._transcript, func, named_arguments(func, args, kwargs), values, outputs)
        operands = tensors_in((args, kwargs))
        placed = next((operand for operand in operands if isinstance(operand, DTensor)), None)
        calls, sizes = dtensors.calls_by_rank(args, kwargs), sizes_by_rank(func, args, outputs)
        ranks = range(1 if len(calls) == 1 and all_same(sizes) else max(len(calls), len(sizes)))
        fragments = [express(func, *calls[rank % len(calls)], sizes[rank % len(sizes)]) for rank in ranks]
        if len(fragments[0].outputs) != len(outputs):
            raise CaptureError(f"cannot capture {func}: its formula gives {len(fragments[0].outputs)} tensors")
        if not all_same([_outline(one) if placed is None else vars(one) for one in fragments]):
            raise CaptureError(f"cannot capture {func}: the ranks give it numbers of their own")
        if sizes[0] and not dtensors.has_real_values():
            self._transcript.trust(
                f"the size that {op_name(func)} found is for other data than the replay's", values[0]
            )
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
        # A rule has no order of cuts, and a size that was read from the data is no shard's.
        can_be_forced = not any(map(has_shard_order, (*operands, *outputs))) and not sizes[0]
        if can_be_forced and chosen is not None and len(chosen) == len(operands):
            forced = self._write_forced(call, fragments[0], values, chosen, outputs, placed.device_mesh)
            if forced is not None:
                return forced
        self.unforced[str(func)] += 1
        results = self._inline(
            fragments[:1], values, lambda own: step(CONSTANT, [], {"value": own[0], **mesh}, is_placed=True), True
        )
        results = [self._placed_like(value, output) for value, output in zip(results, outputs, strict=True)]
        # Loss parallel does the work of the log_softmax's backward here, so only that op's result is one device's.
        is_fused = chosen is None and op_name(func) in ("nll_loss_backward", "nll_loss2d_backward")
        for result, output in zip(results, outputs, strict=True) if reads_values(func) else []:
            if dtensors.has_real_values() and _can_be_compared(output) and not is_fused:
                self.compared.append(self.compare_with_pytorch(result, output, op_name(func)))
            elif self.first_uncompared is None:
                self.first_uncompared = (self._transcript.source, values[0], str(func))
        return results

    def compare_with_pytorch(self, value: str, tensor: torch.Tensor, label: str) -> Step:
        """Has the replay check `value` against the data that `tensor` holds now."""
        theirs = self._aliasing.snapshot(tensor)
        self._names.call(theirs, f"PyTorch's {label}")
        self._names.call(self._transcript.step("clone", [value], equals=theirs), label)
        return self._transcript.steps[-1]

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
