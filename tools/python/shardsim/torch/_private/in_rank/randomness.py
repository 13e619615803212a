"""Makes what a script draws at random repeatable, and the same however the model is sharded."""

import hashlib
import random
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .gpus import asked_for_gpu
from .patching import Note, map_argument, once_each, when_imported, wrap

aten = torch.ops.aten
_DROPOUTS = ("dropout", "alpha_dropout", "feature_dropout", "feature_alpha_dropout")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_FILLS = ("normal_", "uniform_", "bernoulli_", "random_", "exponential_", "cauchy_", "log_normal_", "geometric_")
_LIKES = ("rand_like", "randn_like", "randint_like")


def seed_rank(rank: int) -> None:
    """Fixed seeds that differ by rank, as those of unseeded processes do, and that no user would pick."""
    seed = _digest(f"shardsim rank {rank}".encode())
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    when_imported("numpy.random", lambda module: module.seed(seed))


def turn_dropout_off(note: Note) -> None:
    note = once_each(note)

    def off(p: float, train: bool | None = True) -> float:
        if p > 0 and train is not False:
            note("dropout")
        return 0.0

    def dropout(_: object, input: torch.Tensor, p: float, train: bool) -> torch.Tensor:
        off(p, train)
        return input

    def native_dropout(_: object, input: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, ...]:
        off(p, train)
        return input.clone(), torch.ones_like(input, dtype=torch.bool)

    def recurrent(original: Callable[..., Any], *args: Any) -> Any:
        # Packed input puts one more argument in front.
        at = 6 if isinstance(args[3], list | tuple) else 5
        return original(*args[:at], off(args[at], args[at + 1]), *args[at + 1 :])

    # The functions and modules of torch.nn all end in torch._VF.
    for owner in (torch, torch._VF):
        for name in _DROPOUTS:
            wrap(owner, name, dropout)
            wrap(owner, f"{name}_", dropout)
        wrap(owner, "native_dropout", native_dropout)
    for name in _RECURRENT:
        wrap(torch._VF, name, recurrent)
    map_argument(torch.nn.functional, "scaled_dot_product_attention", 4, "dropout_p", off)


def draw_dtensors_whole(on_alike: Callable[[], None]) -> None:
    """Each rank draws all of a random DTensor, as one process would, and keeps its own part.

    `on_alike` is called, once, if the script would have given several shards the same values: it is meant for CPUs,
    where PyTorch draws each shard from the start of the rank's stream.
    """
    when_imported("torch.distributed.tensor", lambda module: _WholeDraws(module, on_alike).install())


class _WholeDraws:
    def __init__(self, dtensors: ModuleType, on_alike: Callable[[], None]) -> None:
        self._dtensors = dtensors
        self._on_alike: Callable[[], None] | None = on_alike
        self._seeds_are_settled = False
        self._common_state: torch.Tensor | None = None

    def install(self) -> None:
        handlers = self._dtensors.DTensor._op_dispatcher._custom_op_handlers
        for names, handler in ((_FILLS, self._fill_op), (_LIKES, self._like_op)):
            for packet in (getattr(aten, name) for name in names):
                for overload in (getattr(packet, name) for name in packet.overloads()):
                    if sum(str(argument.type) == "Tensor" for argument in overload._schema.arguments) == 1:
                        handlers[overload] = handler
        # These look at what they drew, so how much they draw depends on all of it.
        wrap(torch.nn.init, "_no_grad_trunc_normal_", self._initialiser)
        wrap(torch.nn.init, "orthogonal_", self._initialiser)
        wrap(self._dtensors._api, "_dtensor_init_helper", self._factory)
        wrap(self._dtensors._random, "manual_seed", self._manual_seed)
        warnings.filterwarnings("ignore", "DTensor random operators may not have complete support")

    def _manual_seed(self, _: object, seed: int, device_mesh: object) -> None:
        self._seeds_are_settled = True
        torch.manual_seed(seed)

    def _draw(self, draw: Callable[..., Any], like: Any, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not self._seeds_are_settled and asked_for_gpu() and not like.is_meta:
            self._seeds_are_settled = True
            self._common_state = _common_state_if_seeds_differ()
        if self._common_state is None:
            return draw(_blank_whole(like), *args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._common_state)
            whole = draw(_blank_whole(like), *args, **kwargs)
            self._common_state = torch.get_rng_state()
        return whole

    def _fill_op(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
        return self._fill(op, *args, **kwargs)

    def _like_op(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
        like, *rest = args
        # Random values are no piece of a sum.
        placements = [self._dtensors.Replicate() if each.is_partial() else each for each in like.placements]
        return self._own_part(self._draw(op, like, *rest, **kwargs), like.device_mesh, placements)

    def _initialiser(self, original: Callable[..., Any], /, tensor: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not isinstance(tensor, self._dtensors.DTensor):
            return original(tensor, *args, **kwargs)
        with torch.no_grad():
            return self._fill(original, tensor, *args, **kwargs)

    def _factory(
        self,
        original: Callable[..., Any],
        make: Any,
        size: Any,
        device_mesh: Any = None,
        placements: Any = None,
        **kwargs: Any,
    ) -> torch.Tensor:
        blank = original(
            torch.empty if make in (torch.rand, torch.randn) else make, size, device_mesh, placements, **kwargs
        )
        if make in (torch.rand, torch.randn):
            with torch.no_grad():
                self._fill(torch.Tensor.uniform_ if make is torch.rand else torch.Tensor.normal_, blank)
        return blank

    def _fill(self, draw: Callable[..., Any], tensor: Any, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not tensor.is_meta:
            whole = self._draw(draw, tensor, *args, **kwargs)
            if tensor.device_mesh.get_coordinate() is not None:
                tensor._local_tensor.copy_(self._own_part(whole, tensor.device_mesh, tensor.placements)._local_tensor)
        return tensor

    def _own_part(self, whole: torch.Tensor, mesh: Any, placements: Any) -> Any:
        part = self._dtensors.distribute_tensor(whole, mesh, placements, src_data_rank=None)
        if self._on_alike and part._local_tensor.shape != whole.shape and not whole.is_meta and not asked_for_gpu():
            self._on_alike()
            self._on_alike = None
        return part


def _common_state_if_seeds_differ() -> torch.Tensor | None:
    """On GPUs, the first random op on a DTensor gives all ranks one state, by a collective, and scripts rely on it."""
    if torch.distributed.get_world_size() == 1:
        return None
    digest = _digest(bytes(torch.get_rng_state().tolist()))
    extremes = torch.tensor([digest, -digest], device="cpu")
    torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX)
    largest, minus_smallest = extremes.tolist()
    return None if largest == -minus_smallest else torch.Generator().manual_seed(largest).get_state()


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:4], "little")


def _blank_whole(tensor: Any) -> torch.Tensor:
    """With its order in memory, which is the order of drawing."""
    layout = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    return torch.empty_like(layout, device=tensor.device)
