"""Follows a step of a PyTorch program, call by call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ._aliasing import Aliasing
from ._call_steps import CallSteps
from ._collective_steps import arguments_by_rank
from ._gradient_trust import GradientTrust
from ._lost_writes import LostWrites
from ._names import Names
from ._private import dtensors
from ._private.fragments import CaptureError, is_random, tensors_in
from ._private.groups import placements_of, spell
from ._private.local_collectives import as_on_a_real_backend
from ._private.schemas import (
    element_calls,
    gives_no_tensor,
    is_same_value,
    mutated_operands,
    op_name,
    reads_values,
    running_statistics,
)
from ._source import user_line
from ._transcript import Transcript

aten = torch.ops.aten
# No op gives these views, so they are read from their memory when they are used. Slicing a DeviceMesh takes one.
_WINDOWS = (aten.as_strided.default, aten.unfold.default)


class Recorder(dtensors.DispatchMode):
    def __init__(self, names: Names) -> None:
        super().__init__()
        self.transcript = Transcript()
        self.aliasing = Aliasing(self.transcript, names.bind)
        self.calls = CallSteps(self.transcript, self.aliasing, names)
        self._names = names
        self._lost_writes = LostWrites(self.transcript, self.aliasing, names)
        self._is_paused = False
        self._is_backward = False
        self._gradients = GradientTrust(self.transcript)
        self._forward_lines: dict[int, dict[str, Any]] = {}

    def _paused(self, action: Callable[[], Any]) -> Any:
        before, self._is_paused = self._is_paused, True
        try:
            return action()
        finally:
            self._is_paused = before

    def use(self, tensor: torch.Tensor) -> str:
        """The value of a tensor whose data the program goes on with."""
        self._lost_writes.check(tensor)
        return self.aliasing.read(tensor)

    def leave_behind(self, reachable: list[torch.Tensor]) -> None:
        """Checks the DTensors that outlive the step, which must be right at its end."""
        roots = set(map(dtensors.root_of, self.transcript.meshes))
        for tensor in (*self.aliasing.placed_inputs, *self._lost_writes.outer_bases, *reachable):
            if isinstance(tensor, DTensor) and dtensors.root_of(tensor.device_mesh) in roots:
                self._lost_writes.check(tensor)
                self.aliasing.settle(tensor)

    def _note_source(self) -> None:
        """A step of the backward is blamed on the line that made its forward."""
        self._is_backward, node = dtensors.autograd_position()
        line = user_line()
        self.transcript.source = self._forward_lines.get(node, line) if self._is_backward else line
        if not self._is_backward:
            self._forward_lines.setdefault(node, line)
            self._names.look_around()

    def on_crossing(self, run_it: Callable[[], Any], operand: Any, crossing: dtensors.Crossing) -> Any:
        if self._is_paused or operand is None or crossing.is_elsewhere:
            return run_it()
        return self._paused(lambda: self._record_crossing(run_it, operand, crossing))

    def _record_crossing(self, run_it: Callable[[], Any], operand: Any, crossing: dtensors.Crossing) -> Any:
        self._note_source()
        step, value = self.transcript.step, self.use(operand)
        results = run_it()
        result = results[0] if isinstance(results, tuple) else results
        self._gradients.note_crossing(value, crossing, operand, self._is_backward)
        if operand.dtype != result.dtype:
            value = step("to", [value], {"dtype": str(result.dtype)})
        if not isinstance(operand, DTensor):
            mesh = result.device_mesh
            args = {"placements": placements_of(result), "shape": list(result.shape), **self.transcript.on_mesh(mesh)}
            for dim, placement in enumerate(result.placements):
                if crossing.broadcasts and placement.is_replicate():
                    value = step("broadcast", [value], *arguments_by_rank(mesh.get_group(dim), src=0))
                    if operand.is_contiguous():
                        self.aliasing.write(operand, value)
            value = step("from_local", [value], args, is_placed=True)
        elif isinstance(result, DTensor):
            value = step("redistribute", [value], {"placements": placements_of(result)}, is_placed=True)
        else:
            if crossing.grad_placements is not None:
                value = step("redistribute", [value], {"placements": crossing.grad_placements}, is_placed=True)
            value = self.aliasing.to_local(
                value, crossing.grad_placements or placements_of(operand), dtensors.is_even(operand)
            )
        self.aliasing.bind(result, value)
        return results

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused or func.namespace == "profiler":
            return func(*args, **kwargs)
        return self._paused(lambda: self._record(func, args, kwargs))

    def _record(self, func: Any, args: Any, kwargs: Any) -> Any:
        operands = tensors_in((args, kwargs))
        if any(map(dtensors.is_elsewhere, operands)):
            return func(*args, **kwargs)
        if func in (aten._local_scalar_dense.default, aten.item.default):
            return self._record_item(args[0])
        # A tensor that is given another shape in place is read anew from its memory.
        if gives_no_tensor(func) or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func in _WINDOWS and not isinstance(args[0], DTensor):
            return func(*args, **kwargs)
        self._note_source()
        if is_random(func):
            return self._record_draw(func, args, kwargs)
        if not operands or func is aten.lift_fresh.default:
            # What it makes is read from PyTorch when it is first used.
            result = func(*args, **kwargs)
            for tensor in tensors_in(result):
                self.aliasing.memory_of(tensor).is_from_numbers = "empty" not in op_name(func)
            return result

        for operand in operands if reads_values(func) else []:
            self.use(operand)
        calls = [(func, args, kwargs)] if is_same_value(func) else element_calls(func, args, kwargs)
        values = [[self.aliasing.read(operand) for operand in tensors_in(call[1:])] for call in calls]
        is_placed = any(isinstance(operand, DTensor) for operand in operands)
        chosen = [dtensors.chosen_placements(*call) if is_placed else None for call in calls]
        mutated = mutated_operands(func, args, kwargs)
        run = partial(dtensors.run_once, func, args, kwargs) if mutated else partial(func, *args, **kwargs)
        result = as_on_a_real_backend(run, func, args, kwargs)
        statistics = running_statistics(func, args)
        outputs = mutated or [*tensors_in(result), *statistics]
        written: list[tuple[torch.Tensor, str]] = []
        if is_same_value(func):
            written += zip(outputs, values[0], strict=True)
        else:
            for index, call in enumerate(calls):
                own = outputs if len(calls) == 1 else mutated_operands(*call) or [outputs[index]]
                written += zip(own, self.calls.write(call, values[index], chosen[index], own), strict=True)
        for output, value in written:
            if mutated or any(output is one for one in statistics):
                self._write(output, value, func)
            else:
                self.aliasing.bind(output, value)
        if is_placed and func.is_view:
            self._lost_writes.note_view(func, args, kwargs, outputs)
        self._gradients.note_call(values[0][0], func, is_placed, self._is_backward)
        return result

    def _write(self, tensor: torch.Tensor, value: str, func: Any) -> None:
        self.aliasing.write(tensor, value)
        self._lost_writes.note_write(tensor, op_name(func))

    def _record_draw(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        mutated = mutated_operands(func, args, kwargs)
        for tensor in mutated or tensors_in(result):
            value = self.aliasing.snapshot(tensor)
            self._write(tensor, value, func)
            self._names.call(value, op_name(func))
            self.transcript.trust(
                f"what {op_name(func)} drew was read from PyTorch, so nothing shows that one device could draw it",
                value,
            )
        return result

    def _record_item(self, tensor: torch.Tensor) -> Any:
        self._note_source()
        if not isinstance(tensor, DTensor):
            numbers = dtensors.numbers_in(tensor)
            if tensor.is_floating_point() and len(set(map(repr, numbers))) > 1:
                raise CaptureError("cannot capture .item() of a float that differs by rank under LocalTensorMode")
            return aten._local_scalar_dense(tensor) if len(set(map(repr, numbers))) > 1 else numbers[0]
        value = self.use(tensor)
        if any(placement.is_partial() for placement in tensor.placements):
            step = self.transcript.step
            whole = step("to_local", [step("redistribute", [value], {"placements": {}})])
            self._names.call(whole, f"the whole of this [{', '.join(map(spell, tensor.placements))}] (see full_tensor)")
            piece = step("to_local", [value], equals=whole, may_part=True)
            self._names.call_after(piece, value, ".item()")
        # PyTorch gives each rank its own piece. LocalTensorMode has no way to, and would raise.
        return dtensors.numbers_in(tensor)[0]
