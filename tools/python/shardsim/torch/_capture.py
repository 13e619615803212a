"""Records a DTensor program as a scenario."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._report import Report, run
from ._private import dtensors
from ._private.collectives import group_of, named_arguments, reduction_of
from ._private.fragments import CaptureError, Fragment, express, tensors_in
from ._private.groups import placements_of, spell
from ._private.schemas import element_calls, is_random, is_same_value, mutated_operands, op_name
from ._scenario import ScenarioWriter
from ._source import user_line

__all__ = ["Capture", "CaptureError", "capture"]

_COLLECTIVES = {
    "all_reduce": "all_reduce",
    "all_reduce_": "all_reduce",
    "allreduce_": "all_reduce",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}


@dataclass
class _Binding:
    """Tensors that are the same elements of the same memory share one."""

    name: str | None
    #: All the bindings of that memory, this one too.
    aliases: list["_Binding"]


class _Recorder(dtensors.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.writer = ScenarioWriter()
        self.unforced: Counter[str] = Counter()
        self.has_real_values = dtensors.has_real_values()
        self._is_paused = False
        # Holding the tensors keeps their ids their own.
        self._bindings: dict[int, tuple[torch.Tensor, _Binding]] = {}
        self._forward_lines: dict[int, dict[str, Any]] = {}

    def _paused(self, action: Callable[[], Any]) -> Any:
        before, self._is_paused = self._is_paused, True
        try:
            return action()
        finally:
            self._is_paused = before

    def _binding(self, tensor: torch.Tensor) -> _Binding:
        tensor = dtensors.unwrapped(tensor)
        if id(tensor) not in self._bindings:
            binding = _Binding(None, [])
            binding.aliases.append(binding)
            self._bindings[id(tensor)] = (tensor, binding)
        return self._bindings[id(tensor)][1]

    def _bind(self, tensor: torch.Tensor, name: str, view_of: torch.Tensor | None = None) -> None:
        binding = self._binding(tensor)
        binding.name = name
        if view_of is not None and self._binding(view_of).aliases is not binding.aliases:
            binding.aliases = self._binding(view_of).aliases
            binding.aliases.append(binding)

    def _overwrite(self, tensor: torch.Tensor, name: str | None) -> None:
        """Other views of its memory are read again from PyTorch if they are used."""
        for alias in self._binding(tensor).aliases:
            alias.name = None
        self._binding(tensor).name = name

    def snapshot(self, tensor: torch.Tensor, stem: str) -> str:
        """A tensor of the scenario with PyTorch's present value."""
        if not isinstance(tensor, DTensor):
            return self.writer.per_rank(self._paused(lambda: dtensors.values_by_rank(tensor)), stem)
        with torch.no_grad():
            whole = self._paused(lambda: dtensors.values_by_rank(tensor.full_tensor())) if self.has_real_values else []
        mesh = self.writer.on_mesh(tensor.device_mesh)
        with dtensors.outside_all_modes():
            is_one_value = all(torch.equal(value.nan_to_num(), whole[0].nan_to_num()) for value in whole)
        if is_one_value:
            return self.writer.tensor(tensor, next(iter(whole), None), stem, placements=placements_of(tensor), **mesh)
        # The copies of its mesh hold different data.
        replicated = self.writer.step("from_local", [self.writer.per_rank(whole, stem)], stem, args=mesh)
        return self.writer.step("redistribute", [replicated], stem, args={"placements": placements_of(tensor)})

    def name(self, tensor: torch.Tensor) -> str:
        binding = self._binding(tensor)
        binding.name = binding.name or self.snapshot(tensor, "input")
        return binding.name

    def _note_source(self) -> None:
        """A step of the backward is blamed on the line that made its forward."""
        is_backward, node = dtensors.autograd_position()
        line = user_line()
        self.writer.source = self._forward_lines.get(node, line) if is_backward else line
        if not is_backward:
            self._forward_lines.setdefault(node, line)

    def on_crossing(self, run_it: Callable[[], Any], operand: Any, placements: list[str] | None) -> Any:
        if self._is_paused or operand is None:
            return run_it()
        self._note_source()
        name = self.name(operand)
        results = self._paused(run_it)
        result = results[0] if isinstance(results, tuple) else results
        if operand.dtype != result.dtype:
            name = self.writer.step("to", [name], args={"dtype": str(result.dtype)})
        if not isinstance(operand, DTensor):
            args = {"placements": placements_of(result), "shape": list(result.shape)}
            name = self.writer.step("from_local", [name], args={**args, **self.writer.on_mesh(result.device_mesh)})
        elif isinstance(result, DTensor):
            name = self.writer.step("redistribute", [name], args={"placements": placements_of(result)})
        else:
            if placements is not None:
                name = self.writer.step("redistribute", [name], args={"placements": placements})
            name = self.writer.step("to_local", [name])
        self._bind(result, name, view_of=operand)
        return results

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused or func.namespace == "profiler":
            return func(*args, **kwargs)
        self._note_source()
        if is_same_value(func):
            result = self._paused(lambda: func(*args, **kwargs))
            self._bindings[id(dtensors.unwrapped(result))] = (dtensors.unwrapped(result), self._binding(args[0]))
            return result
        operands = tensors_in((args, kwargs))
        if is_random(func) or not operands:
            # What it makes is read from PyTorch when it is first used.
            for tensor in mutated_operands(func, args, kwargs):
                self._overwrite(tensor, None)
            return self._paused(lambda: func(*args, **kwargs))

        for operand in operands:
            self.name(operand)
        calls = element_calls(func, args, kwargs)
        chosen = [self._paused(lambda call=call: self._chosen(*call)) for call in calls]  # type: ignore[misc]
        result = self._paused(lambda: func(*args, **kwargs))
        mutated = mutated_operands(func, args, kwargs)
        outputs = mutated or tensors_in(result)
        if not outputs:
            return result
        names = []
        for index, (call, placements) in enumerate(zip(calls, chosen, strict=True)):
            names += self._write_call(call, placements, outputs if len(calls) == 1 else [outputs[index]])
        for output, name in zip(outputs, names, strict=True):
            if mutated:
                self._overwrite(output, name)
            else:
                self._bind(output, name, view_of=args[0] if func.is_view else None)
        return result

    @staticmethod
    def _chosen(func: Any, args: Any, kwargs: Any) -> list[Any] | None:
        is_placed = any(isinstance(operand, DTensor) for operand in tensors_in((args, kwargs)))
        return dtensors.chosen_placements(func, args, kwargs) if is_placed else None

    def _write_call(self, call: tuple[Any, Any, Any], chosen: list[Any] | None, outputs: list[Any]) -> list[str]:
        func, args, kwargs = call
        operands = tensors_in((args, kwargs))
        names = [self.name(operand) for operand in operands]
        if func.namespace in ("c10d", "_c10d_functional") and op_name(func) in _COLLECTIVES:
            return [self._write_collective(func, named_arguments(func, args, kwargs), names)]
        fragment = express(func, args, kwargs, [operand.shape for operand in operands])
        if len(fragment.outputs) != len(outputs):
            raise CaptureError(f"cannot capture {func}: its formula gives {len(fragment.outputs)} tensors")
        placed = next((operand for operand in operands if isinstance(operand, DTensor)), None)
        if placed is None:
            return self._inline(fragment, names, lambda value: self.writer.per_rank([value], "constant"))

        mesh = self.writer.on_mesh(placed.device_mesh)
        for index, operand in enumerate(operands):
            if not isinstance(operand, DTensor):
                names[index] = self.writer.step("from_local", [names[index]], args=mesh)
        if chosen is not None and len(chosen) == len(operands):
            forced = self._write_forced(call, fragment, names, chosen, outputs, placed.device_mesh)
            if forced is not None:
                return forced
        self.unforced[str(func)] += 1
        results = self._inline(fragment, names, lambda value: self.writer.tensor(value, value, "constant", **mesh))
        return [self._placed_like(name, output) for name, output in zip(results, outputs, strict=True)]

    def _placed_like(self, name: str, output: torch.Tensor) -> str:
        """A special handler may give a plain tensor, which is then the same on all ranks."""
        if isinstance(output, DTensor):
            return self.writer.step("redistribute", [name], args={"placements": placements_of(output)})
        return self.writer.step("to_local", [self.writer.step("redistribute", [name], args={"placements": {}})])

    def _write_forced(
        self, call: tuple[Any, Any, Any], fragment: Fragment, names: list[str], chosen: Any, outputs: Any, mesh: Any
    ) -> list[str] | None:
        """One step with PyTorch's rule; None if ranks would run other steps than one device does."""
        func, args, kwargs = call
        operands = tensors_in((args, kwargs))
        steps = fragment.steps
        if fragment.constants or not steps:
            return None
        if len(steps) == 1 and steps[0]["in"] == [f"in{i}" for i in range(len(names))]:
            step = {"op": steps[0]["op"], "args": steps[0]["args"]}
        else:
            shapes = [dtensors.first_shard_shape(one.shape, mesh, at) for one, at in zip(operands, chosen, strict=True)]
            try:
                if express(func, args, kwargs, shapes).steps != steps:
                    return None
            except CaptureError:
                return None
            step = {"op": self.writer.composed(op_name(func).strip("_"), len(names), fragment)}
        sides = [[map(spell, placements) for placements in chosen], map(placements_of, outputs)]
        rule = " -> ".join(", ".join(f"[{', '.join(one)}]" for one in side) for side in sides)
        results = [self.writer.fresh(op_name(func).strip("_")) for _ in outputs]
        self.writer.steps.append({**step, "in": names, "out": results, "rule": rule, "source": self.writer.source})
        return results

    def _inline(self, fragment: Fragment, operands: list[str], constant: Callable[[torch.Tensor], str]) -> list[str]:
        names = {f"in{index}": name for index, name in enumerate(operands)}
        names.update({name: constant(value) for name, value in fragment.constants.items()})
        for step in fragment.steps:
            names.update({name: self.writer.fresh(step["op"]) for name in step["out"]})
            renamed = {side: [names[name] for name in step[side]] for side in ("in", "out")}
            self.writer.steps.append({**step, **renamed, "source": self.writer.source})
        return [names[name] for name in fragment.outputs]

    def _write_collective(self, func: Any, arguments: dict[str, Any], names: list[str]) -> str:
        root, group = self.writer.root, group_of(arguments)
        dims = [dim for dim in range(root.ndim) if root.get_group(dim) == group] if root else []
        if root is None or not dims or len(set(arguments.get("input_split_sizes") or [0])) > 1:
            raise CaptureError(f"cannot capture {func}: it must be over a dimension of the mesh, with equal splits")
        args = {"mesh_dim": root.mesh_dim_names[dims[0]] if root.mesh_dim_names else str(dims[0])}
        if "reduce_op" in arguments:
            args["reduce_op"] = reduction_of(arguments)
        return self.writer.step(_COLLECTIVES[op_name(func)], names, args=args)


class Capture:
    """A recorded step."""

    def __init__(self, recorder: _Recorder, result: Any, tolerance: dict[str, float] | None) -> None:
        self._writer = recorder.writer
        self._tolerance = tolerance
        #: What the step returned.
        self.result = result
        #: The calls, by op, for which shardsim chooses the rule and then moves to PyTorch's placements.
        self.unforced = dict(recorder.unforced)
        #: False on a bare fake process group, where DTensors are replayed with random values.
        self.has_real_values = recorder.has_real_values

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the scenario, and its large tensors in a safetensors file of the same name."""
        self._writer.save(Path(path), self._tolerance)
        return Path(path)

    def replay(self) -> Report:
        with tempfile.TemporaryDirectory() as folder:
            return run(self.save(Path(folder, "capture.json")))


def capture(step_fn: Callable[[], Any], *, tolerance: dict[str, float] | None = None) -> Capture:
    """Runs `step_fn` and records all that it does to tensors, with the placements that DTensor chose.

    The replay checks every step against one device, and each tensor that `step_fn` returns against PyTorch's value of
    it, within `tolerance` (`rtol` and `atol`). Run it under LocalTensorMode, or on every rank of a real process group.
    """
    recorder = _Recorder()
    with dtensors.watching_crossings(recorder.on_crossing), recorder:
        result = step_fn()
    labelled = result.items() if isinstance(result, Mapping) else [("result", result)]
    writer = recorder.writer
    writer.source = user_line()
    for label, value in labelled if recorder.has_real_values else []:
        for tensor in tensors_in(value):
            ours, theirs = recorder.name(tensor), recorder.snapshot(tensor, "pytorch")
            writer.step("clone", [ours], str(label), expect={"equals": theirs})
    writer.finish()
    return Capture(recorder, result, tolerance)
