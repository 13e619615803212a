"""Which recorded value each of PyTorch's tensors holds, as writes through other tensors change it.

A tensor is a window on some memory, and a DTensor is one through its local tensor. The value that was last written to
a memory is patched into the memory's flat value only when another window is read, so a program that writes each
tensor under one name records no more than its own steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ._private import dtensors
from ._private.fragments import CaptureError
from ._private.groups import placements_of
from ._private.memory import storage_of, whole_storage
from ._tensors import dtype_name
from ._transcript import OWN_VALUES, PATCH, PLACED_VALUE, WINDOW, Transcript


@dataclass(eq=False)
class Memory:
    #: By rank, each as one flat tensor.
    contents: list[torch.Tensor]
    #: How often it has been written. While that is 0, PyTorch's data in it is an input of the step.
    version: int = 0
    #: The value of all its elements, but for those of `unpatched`.
    flat: str | None = None
    unpatched: "_Window | None" = None
    #: The line of the last write, if that went through a plain tensor.
    plain_write: dict[str, Any] | None = None
    #: Whether the step filled it from Python's numbers.
    is_from_numbers: bool = False


@dataclass(eq=False)
class _Window:
    #: Holding it keeps its id its own.
    tensor: torch.Tensor
    memory: Memory
    #: By rank: the offset, shape and strides in the memory.
    geometry: list[dict[str, Any]]
    #: The arguments of the `from_local` that makes a DTensor of it.
    placing: dict[str, Any] | None
    #: It holds this value while the memory has this version.
    value: str = ""
    version: int = -1


class Aliasing:
    def __init__(self, transcript: Transcript, on_bound: Callable[[torch.Tensor, str], None]) -> None:
        self._transcript = transcript
        self._on_bound = on_bound
        self._has_real_values = dtensors.has_real_values()
        self._memories: dict[int, Memory] = {}
        self._windows: dict[int, _Window] = {}
        #: The DTensors that the step found, and did not make.
        self.placed_inputs: list[DTensor] = []

    def memory_of(self, tensor: torch.Tensor) -> Memory:
        own = dtensors.plain_parts(tensor)
        if own[0].layout != torch.strided:
            raise CaptureError(f"cannot capture a tensor of layout {own[0].layout}")
        key = id(storage_of(own[0]))
        if key not in self._memories:
            self._memories[key] = Memory([whole_storage(part) for part in own])
        return self._memories[key]

    def _placing_of(self, tensor: DTensor) -> dict[str, Any]:
        mesh = self._transcript.on_mesh(tensor.device_mesh)
        return {"shape": list(tensor.shape), "placements": placements_of(tensor), **mesh}

    def _window(self, tensor: torch.Tensor) -> _Window:
        """A tensor that has been given other memory or another shape in place is a new window."""
        tensor = dtensors.unwrapped(tensor)
        geometry = [
            {"offset": part.storage_offset(), "shape": list(part.shape), "strides": list(part.stride())}
            for part in dtensors.plain_parts(tensor)
        ]
        placing = self._placing_of(tensor) if isinstance(tensor, DTensor) else None
        memory, known = self.memory_of(tensor), self._windows.get(id(tensor))
        if known is None or (known.memory, known.geometry, known.placing) != (memory, geometry, placing):
            known = self._windows[id(tensor)] = _Window(tensor, memory, geometry, placing)
        return known

    def _hold(self, window: _Window, value: str) -> None:
        window.value, window.version = value, window.memory.version
        self._on_bound(window.tensor, value)

    def read(self, tensor: torch.Tensor) -> str:
        window = self._window(tensor)
        if window.version == window.memory.version:
            return window.value
        if window.memory.version == 0:
            value = self.snapshot(window.tensor, is_from_numbers=window.memory.is_from_numbers)
            if window.placing is not None:
                self.placed_inputs.append(window.tensor)
        else:
            value = self._transcript.step(WINDOW, [self._patched(window.memory)], *self._places_of(window))
            if window.placing is not None:
                value = self._transcript.step("from_local", [value], window.placing, is_placed=True)
        self._hold(window, value)
        return value

    def settle(self, tensor: DTensor) -> None:
        """Reads it if its local tensor was the last to be written, which checks its replicas at the write's line."""
        memory = self._memories.get(id(storage_of(dtensors.plain_parts(tensor)[0])))
        if memory is not None and memory.plain_write is not None:
            source, self._transcript.source = self._transcript.source, memory.plain_write
            self.read(tensor)
            self._transcript.source = source

    def bind(self, result: torch.Tensor, value: str) -> None:
        """For a new tensor, which is a view if it lies in memory that has been seen before."""
        if id(storage_of(dtensors.plain_parts(result)[0])) in self._memories:
            self._hold(self._window(result), value)
        else:
            self.write(result, value)

    def write(self, tensor: torch.Tensor, value: str) -> None:
        window = self._window(tensor)
        if window.memory.unpatched not in (None, window):
            self._patched(window.memory)
        window.memory.version += 1
        window.memory.unpatched = window
        window.memory.plain_write = self._transcript.source if window.placing is None else None
        self._hold(window, value)

    def _places_of(self, window: _Window) -> list[dict[str, Any]]:
        contents = window.memory.contents
        if window.tensor.dtype != contents[0].dtype:
            raise CaptureError(f"cannot capture memory that is used as {contents[0].dtype} and {window.tensor.dtype}")
        return [{**one, "length": len(contents[rank % len(contents)])} for rank, one in enumerate(window.geometry)]

    def _patched(self, memory: Memory) -> str:
        # PyTorch's data is right wherever the step has not written, and the rest is patched.
        flat = memory.flat or self._own_values(memory.contents, memory.is_from_numbers)
        window, memory.unpatched = memory.unpatched, None
        if window is not None:
            value = window.value
            if window.placing is not None:
                value = self.to_local(value, window.placing["placements"], dtensors.is_even(window.tensor))
            flat = self._transcript.step(PATCH, [flat, value], *self._places_of(window))
        memory.flat = flat
        return flat

    def to_local(self, value: str, placements: list[str], is_even: bool) -> str:
        local = self._transcript.step("to_local", [value])
        if set(placements) - {"R"}:
            self._transcript.varying.add(local)
        if not is_even and not self._has_real_values:
            self._transcript.of_unknown_shapes.add(local)
        return local

    def _own_values(self, parts: list[torch.Tensor], is_from_numbers: bool) -> str:
        values = [{"value": value, "is_from_numbers": is_from_numbers} for value in dtensors.copies_of(parts)]
        return self._transcript.step(OWN_VALUES, [], *values)

    def snapshot(self, tensor: torch.Tensor, *, is_from_numbers: bool = False) -> str:
        """A value with the data that PyTorch has now."""
        if not isinstance(tensor, DTensor):
            return self._own_values(dtensors.plain_parts(dtensors.waited_for(tensor)), is_from_numbers)
        placing = self._placing_of(tensor)
        if not dtensors.fits_its_shape(tensor):
            # No tensor can be declared so, and a `from_local` says what is wrong.
            shards = self._own_values(dtensors.plain_parts(tensor), is_from_numbers)
            return self._transcript.step("from_local", [shards], placing, is_placed=True)
        declaration = {**placing, "dtype": dtype_name(tensor.dtype)}
        value = self._transcript.step(PLACED_VALUE, [], declaration, is_placed=True)
        if self._has_real_values:
            self._transcript.placed_copies[value] = dtensors.placed_copy(tensor)
        return value
