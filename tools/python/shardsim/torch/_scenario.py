"""A captured scenario as it is written down, and saved."""

import json
import struct
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DeviceMesh

from .._report import to_json
from ._private import dtensors
from ._private.fragments import CaptureError, Fragment
from ._tensors import DTYPES, dtype_name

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
    def __init__(self) -> None:
        self.root: DeviceMesh | None = None
        self.meshes: dict[str, Any] = {}
        self.ops: dict[str, Any] = {}
        self.tensors: dict[str, dict[str, Any]] = {}
        self.steps: list[dict[str, Any]] = []
        self.source: dict[str, Any] = {}
        self._large: dict[str, torch.Tensor] = {}
        self._stacked: dict[str, list[torch.Tensor]] = {}
        self._count = 0

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}_{self._count}"

    def on_mesh(self, mesh: DeviceMesh) -> dict[str, str]:
        """The "mesh" key of a tensor or a `from_local`."""
        root = dtensors.root_of(mesh)
        self.root = self.root or root
        names = list(mesh.mesh_dim_names or [])
        if mesh == self.root:
            return {}
        if root != self.root or not set(names) <= set(root.mesh_dim_names or []):
            raise CaptureError(f"cannot capture a tensor on {mesh}: only one mesh and its slices are supported")
        self.meshes["+".join(names)] = {"slice": names}
        return {"mesh": "+".join(names)}

    def step(self, op: str, inputs: list[str], stem: str = "", **more: Any) -> str:
        name = self.fresh(stem or op)
        self.steps.append({"op": op, "in": inputs, "out": name, **more, "source": self.source})
        return name

    def tensor(self, like: torch.Tensor, value: torch.Tensor | None, stem: str = "input", **more: Any) -> str:
        """With no value, it is filled at random."""
        if dtype_name(like.dtype) not in DTYPES:
            raise CaptureError(f"cannot capture a tensor of {like.dtype}, which scenarios do not have")
        name = self.fresh(stem)
        self.tensors[name] = {"shape": list(like.shape), "dtype": dtype_name(like.dtype), **more}
        if value is not None:
            self._fill(name, value)
        return name

    def _fill(self, name: str, value: torch.Tensor) -> None:
        with dtensors.outside_all_modes():
            if not value.any():
                self.tensors[name]["init"] = "zeros"
            elif value.numel() <= _MOST_INLINE_ELEMENTS:
                self.tensors[name]["data"] = value.flatten().tolist()
            else:
                self._large[name] = value

    def per_rank(self, values: list[torch.Tensor], stem: str = "input") -> str:
        """From one value for all ranks, or one for each."""
        with dtensors.outside_all_modes():
            if all(torch.equal(value, values[0]) for value in values):
                return self.step("to_local", [self.tensor(values[0], values[0], stem)], stem)
        if any(value.shape != values[0].shape for value in values):
            raise CaptureError("cannot capture a plain tensor whose shape differs between ranks; keep it a DTensor")
        # Its placements are known only once the mesh is.
        name = self.tensor(values[0], None, stem)
        self._stacked[name] = values
        return self.step("select", [self.step("to_local", [name], stem)], stem, args={"dim": 0, "index": 0})

    def composed(self, stem: str, operand_count: int, fragment: Fragment) -> str:
        """The name of an op of the scenario's own that is the fragment."""
        body = {"in": [f"in{i}" for i in range(operand_count)], "out": fragment.outputs, "steps": fragment.steps}
        name = next((name for name, known in self.ops.items() if known == body), None) or self.fresh(stem)
        self.ops[name] = body
        return name

    def finish(self) -> None:
        if self.root is None:
            raise CaptureError("the step used no DTensor, so there is nothing sharded to check")
        ranks = dtensors.ranks_of(self.root)
        for name, values in self._stacked.items():
            with dtensors.outside_all_modes():
                stack = torch.stack([values[rank] for rank in ranks])
            self.tensors[name].update(shape=list(stack.shape), placements=["S(0)"] * self.root.ndim)
            self._fill(name, stack)
        self.mesh = {"shape": list(self.root.shape), "ranks": ranks}
        if self.root.mesh_dim_names:
            self.mesh["names"] = list(self.root.mesh_dim_names)

    def save(self, path: Path, tolerance: dict[str, float] | None) -> None:
        beside = path.with_suffix(".safetensors")
        if self._large:
            with dtensors.outside_all_modes():
                _write_safetensors(beside, self._large)
        tensors = {
            name: {**entry, "file": beside.name} if name in self._large else entry
            for name, entry in self.tensors.items()
        }

        def by_lines(entries: dict[str, Any]) -> str:
            return "{" + ",".join(f"\n  {to_json(key)}: {to_json(value)}" for key, value in entries.items()) + "}"

        parts = [f'"mesh": {to_json(self.mesh)}', f'"meshes": {to_json(self.meshes)}', f'"ops": {by_lines(self.ops)}']
        if tolerance:
            parts.append(f'"tolerance": {to_json(tolerance)}')
        parts.append(f'"tensors": {by_lines(tensors)}')
        parts.append('"steps": [' + ",".join(f"\n  {to_json(step)}" for step in self.steps) + "]")
        path.write_text("{" + ",\n ".join(parts) + "}\n")
