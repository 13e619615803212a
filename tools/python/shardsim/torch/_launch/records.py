"""What a process tells the launcher of its training, and what the reference is given. See sim/model/training.hpp."""

import math
from dataclasses import dataclass, field
from typing import Any

from ... import _core
from .._tensors import Raw

Place = tuple[str, int]
#: Of float32 or float64.
Array = Any


@dataclass
class StatedLayout:
    shape: list[int]
    mesh_shape: list[int]
    coordinates: list[int]
    placements: str
    first_rank: int


@dataclass
class TrainedTensor:
    names: list[str]
    is_in_module: bool
    epsilon: float
    stated: StatedLayout | None
    place: Place
    forward_place: int
    is_from_file: bool = False


@dataclass
class ModuleTrace:
    place: Place
    name: str = ""
    type: str = ""
    input: _core.Moments = field(default_factory=_core.Moments)
    output: _core.Moments = field(default_factory=_core.Moments)


@dataclass
class Snapshot:
    weights: list[Array | None]
    gradients: list[Array | None]
    is_in_use: list[bool]
    modules: list[ModuleTrace]
    batches: list[Array]
    backward: Place
    update: Place
    communicates_in_step: bool = False
    is_changed_afterwards: bool = False


@dataclass
class Roster:
    """Comes before the first snapshot."""

    tensors: list[TrainedTensor]
    #: The tensors, by number or -1, at each occasion on which a run of the reference can be given its first weights.
    occasions: list[list[int]]


@dataclass(frozen=True)
class ModelGroup:
    members: tuple[int, ...]
    routes: bool


@dataclass(frozen=True)
class Remark:
    """For the report, or about what the script does."""

    MAPPED = "mapped"
    NOTE = "note"
    NOT_COMPARED = "not compared"
    WEAK = "weak"
    HALF_TYPE = "half type"
    RANDOM_FORWARD = "random forward"
    DRAWN_WHOLE = "drawn whole"
    DATA_LOADER = "data loader"
    NEVER_INITIALISED = "never initialised"
    SCALED_LOSS = "scaled loss"
    SHRUNK_MESH = "shrunk mesh"

    kind: str
    text: str = ""
    place: Place = ("", 0)


@dataclass
class Fetch:
    """A batch from a data loader's iterator, or data that the script draws at one line."""

    stream: tuple[str, int]
    is_draw: bool
    is_before_first_step: bool
    #: Empty to say that the rank does not keep what it draws there.
    pickled: bytes


@dataclass
class Feed:
    occasions: list[list[int]]
    weights: list[Raw | None]
    gradients: list[list[Raw | None]]


@dataclass
class Clipping:
    """By PyTorch's own function, in the first step."""

    factor: float


@dataclass
class GradientNorms:
    """Of the first step: what its last backward pass left, and what its first optimiser is given."""

    after_backward: float
    at_update: float

    def are_rescaled(self) -> bool:
        return not math.isclose(self.after_backward, self.at_update, rel_tol=1e-5)
