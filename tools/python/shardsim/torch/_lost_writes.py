"""Finds writes that one device would share between a tensor and its view, and DTensor does not.

To take a view along a sharded dimension, DTensor gathers its operand, and gives a view of that copy. So each DTensor
has a *twin* with no data, of which the same views are taken. Two whose twins overlap must be equal where they do.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ._aliasing import Aliasing, Memory
from ._names import Names
from ._private import dtensors
from ._private.fragments import tensors_in
from ._private.memory import positions_of, share_elements, storage_of
from ._transcript import OWN_VALUES, Transcript


@dataclass
class _Write:
    tensor: DTensor
    op: str
    source: dict[str, Any]
    #: The ids of the tensors that have been compared with it since.
    compared: set[int] = field(default_factory=set)


class LostWrites:
    def __init__(self, transcript: Transcript, aliasing: Aliasing, names: Names) -> None:
        self._transcript = transcript
        self._aliasing = aliasing
        self._names = names
        self._twins: dict[int, tuple[DTensor, torch.Tensor]] = {}
        #: The first DTensor with a twin in each memory, which a write through a local tensor is taken to have hit.
        self._owners: dict[Memory, DTensor] = {}
        #: By the id of the twins' storage, then by memory, then by the id of the tensor.
        self._writes: dict[int, dict[Memory, dict[int, _Write]]] = {}
        #: The tensors of which the step found a view that had been taken before it.
        self.outer_bases: list[DTensor] = []

    def _twin(self, tensor: DTensor) -> torch.Tensor:
        if id(tensor) not in self._twins or self._twins[id(tensor)][1].shape != tensor.shape:
            base = dtensors.base_of(tensor)
            with dtensors.outside_all_modes():
                if base is None or id(tensor) in self._twins:
                    twin = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
                else:
                    twin = dtensors.same_view_of(self._twin(base), tensor)
                    self.outer_bases.append(base)
            self._set_twin(tensor, twin)
        return self._twins[id(tensor)][1]

    def _set_twin(self, tensor: DTensor, twin: torch.Tensor) -> None:
        self._twins[id(tensor)] = (tensor, twin)
        self._owners.setdefault(self._aliasing.memory_of(tensor), tensor)

    def note_view(self, func: Any, args: Any, kwargs: Any, views: list[DTensor]) -> None:
        twin = self._twin(args[0])
        with dtensors.outside_all_modes():
            # DTensor may keep strides with which one device could not take this view, and would copy.
            view = torch.reshape if func is torch.ops.aten.view.default else func
            twins = tensors_in(view(twin, *args[1:], **kwargs))
        for tensor, its_twin in zip(views, twins, strict=True):
            self._set_twin(tensor, its_twin)

    def note_write(self, tensor: torch.Tensor, op: str) -> None:
        memory = self._aliasing.memory_of(tensor)
        written = tensor if isinstance(tensor, DTensor) else self._owners.get(memory)
        if written is not None:
            family = self._writes.setdefault(id(storage_of(self._twin(written))), {})
            family.setdefault(memory, {})[id(written)] = _Write(written, op, self._transcript.source)

    def check(self, tensor: torch.Tensor) -> None:
        """For a tensor whose values are about to be used."""
        if not isinstance(tensor, DTensor):
            return
        twin, own = self._twin(tensor), self._aliasing.memory_of(tensor)
        for memory, writes in self._writes.get(id(storage_of(twin)), {}).items():
            for write in writes.values() if memory is not own else ():
                if id(tensor) not in write.compared and share_elements(twin, self._twin(write.tensor)):
                    write.compared.add(id(tensor))
                    self._compare(tensor, write)

    def _whole(self, tensor: DTensor) -> str:
        step = self._transcript.step
        return step("to_local", [step("redistribute", [self._aliasing.read(tensor)], {"placements": {}})])

    def _compare(self, tensor: DTensor, write: _Write) -> None:
        transcript, step = self._transcript, self._transcript.step
        source, transcript.source = transcript.source, write.source
        ours, theirs = self._whole(tensor), self._whole(write.tensor)
        with dtensors.outside_all_modes():
            read, written = positions_of(self._twin(tensor)), positions_of(self._twin(write.tensor))
            # By position in the one device's memory: where its element is, in the two tensors joined.
            picks = torch.empty(int(max(read.max(), written.max())) + 1, dtype=torch.int64)
            picks[read] = torch.arange(len(read))
            picks[written] = len(read) + torch.arange(len(written))
            index = step(OWN_VALUES, [], {"value": picks[read]})
        joined = step("cat", [step("reshape", [value], {"shape": [-1]}) for value in (ours, theirs)])
        wanted = step("reshape", [step("index_select", [joined, index], {"dim": 0})], {"shape": list(tensor.shape)})
        self._names.call(
            wanted, f"one device, where {write.op} is shared with a view that DTensor gathers into a copy,"
        )
        transcript.add("check", [self._aliasing.read(tensor)], [], [{}], equals=wanted)
        transcript.source = source
