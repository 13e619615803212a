"""A captured scenario as it is written down, and saved."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .._report import to_json
from ._meshes import Meshes
from ._private import dtensors
from ._private.fragments import CaptureError
from ._tensors import DTYPES, dtype_name
from ._transcript import Step

_MOST_INLINE_ELEMENTS = 64


def _write_safetensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    header, offset = {}, 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": DTYPES[dtype_name(tensor.dtype)],
            "shape": list(tensor.shape),
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            packed = bytearray(tensor.nbytes)
            torch.frombuffer(packed, dtype=tensor.dtype).copy_(tensor.flatten())
            file.write(packed)


class ScenarioWriter:
    def __init__(self, meshes: Meshes, tolerance: dict[str, float] | None) -> None:
        self.meshes = meshes
        self.tensors: dict[str, dict[str, Any]] = {}
        self.steps: list[Step] = []
        self._tolerance = tolerance
        self._ops: dict[str, Any] = {}
        self._large: dict[str, torch.Tensor] = {}

    def declare(self, name: str, declaration: dict[str, Any], value: torch.Tensor | None) -> None:
        """With no value, it is filled as its declaration says, or at random."""
        if declaration["dtype"] not in DTYPES:
            raise CaptureError(f"cannot capture a tensor of torch.{declaration['dtype']}, which scenarios do not have")
        self.tensors[name] = dict(declaration)
        if value is None:
            return
        with dtensors.outside_all_modes():
            if not value.any():
                self.tensors[name]["init"] = "zeros"
            elif value.numel() <= _MOST_INLINE_ELEMENTS:
                self.tensors[name]["data"] = value.flatten().tolist()
            else:
                self._large[name] = value

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def rename(self, names: dict[str, str]) -> None:
        self.tensors = {names[value]: entry for value, entry in self.tensors.items()}
        self._large = {names[value]: tensor for value, tensor in self._large.items()}
        for step in self.steps:
            step.inputs, step.outputs = ([names[value] for value in side] for side in (step.inputs, step.outputs))
            step.equals = step.equals and names[step.equals]

    def _op_of(self, step: Step) -> str:
        """The number keeps an op of the scenario's own apart from any built-in one."""
        if step.body is None:
            return step.op
        known = (name for name, body in self._ops.items() if body == step.body)
        name = next(known, f"{step.op}_{len(self._ops) + 1}")
        self._ops[name] = step.body
        return name

    def _written(self, step: Step) -> Iterator[dict[str, Any]]:
        """Once for each set of ranks that give it the same arguments."""
        takers: dict[str, list[int]] = {}
        for rank in step.ranks or range(len(step.args)):
            takers.setdefault(repr(step.args_of(rank)), []).append(rank)
        for ranks in takers.values():
            keys = {
                "op": self._op_of(step),
                "in": step.inputs,
                "out": step.outputs,
                "args": step.args_of(ranks[0]),
                "rule": step.rule,
                "expect": step.equals and {"equals": step.equals},
                "when": (len(takers) > 1 or bool(step.ranks)) and {"ranks": ranks},
                "source": step.source,
            }
            yield {key: value for key, value in keys.items() if value}

    def scenario(self, stored_in: str) -> dict[str, Any]:
        """`stored_in` names the file of `store_large_tensors`."""
        steps = [written for step in self.steps for written in self._written(step)]
        tensors = {
            name: {**entry, "file": stored_in} if name in self._large else entry for name, entry in self.tensors.items()
        }
        tolerance = {"tolerance": self._tolerance} if self._tolerance else {}
        root = self.meshes.root
        return {
            "mesh": {"shape": list(root.shape), "ranks": list(root.ranks), "names": list(root.names)},
            "meshes": self.meshes.entries,
            "ops": self._ops,
            **tolerance,
            "tensors": tensors,
            "steps": steps,
        }

    def store_large_tensors(self, path: Path) -> None:
        if self._large:
            with dtensors.outside_all_modes():
                _write_safetensors(path, self._large)

    def save(self, path: Path) -> None:
        beside = path.with_suffix(".safetensors")
        self.store_large_tensors(beside)

        def by_lines(key: str, part: Any) -> str:
            if key == "steps":
                return "[" + ",".join(f"\n  {to_json(step)}" for step in part) + "]"
            if key in ("ops", "tensors"):
                return "{" + ",".join(f"\n  {to_json(name)}: {to_json(entry)}" for name, entry in part.items()) + "}"
            return to_json(part)

        parts = [f'"{key}": {by_lines(key, part)}' for key, part in self.scenario(beside.name).items()]
        path.write_text("{" + ",\n ".join(parts) + "}\n")
