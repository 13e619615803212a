"""Gives fixed values to the tensors of `to_empty`, so that runs repeat, and names those that still have them."""

import itertools
import weakref
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .local_values import local_of, unseen
from .patching import wrap


def _tensors_of(module: nn.Module, recurse: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    return itertools.chain(module.named_parameters(recurse=recurse), module.named_buffers(recurse=recurse))


def _first_values(tensor: torch.Tensor) -> list[float]:
    with unseen():
        local = local_of(tensor)
        return [] if local is None else local.flatten()[:8].tolist()


class EmptyTensors:
    def __init__(self, on_never_initialised: Callable[[str], None]) -> None:
        self._on_never_initialised = on_never_initialised
        self._generator = torch.default_generator.clone_state().manual_seed(0x5EED)
        #: The first values that each module's tensors were given, by name.
        self._filled: list[tuple[weakref.ref[nn.Module], dict[str, list[float]]]] = []

    def install(self) -> None:
        wrap(nn.Module, "to_empty", self._to_empty)
        register_optimizer_step_pre_hook(lambda *_: self._name_untouched())

    def _to_empty(
        self, original: Callable[..., nn.Module], module: nn.Module, *, device: object, recurse: bool = True
    ) -> nn.Module:
        original(module, device=device, recurse=recurse)
        tensors = dict(_tensors_of(module, recurse))
        self._filled.append(
            (weakref.ref(module), {name: _first_values(one) for name, one in tensors.items() if self._fill(one)})
        )
        return module

    def _fill(self, tensor: torch.Tensor) -> bool:
        """Whether its values are now such that no script would choose."""
        with unseen():
            local = local_of(tensor)
            if local is None or local.numel() == 0:
                return False
            if not tensor.is_floating_point():
                local.zero_()
                return False
            values = torch.empty(tensor.shape).uniform_(-0.1, 0.1, generator=self._generator)
        if isinstance(tensor, DTensor):
            values = distribute_tensor(values, tensor.device_mesh, tensor.placements, src_data_rank=None).to_local()
        with unseen():
            local.copy_(values)
        return True

    def _name_untouched(self) -> None:
        filled, self._filled = self._filled, []
        for reference, given in filled:
            for name, tensor in _tensors_of(module) if (module := reference()) else ():
                if given.get(name) == _first_values(tensor):
                    self._on_never_initialised(name)
