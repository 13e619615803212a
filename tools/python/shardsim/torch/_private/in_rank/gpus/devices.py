"""Exchanges the GPUs that a script names for the CPU, wherever a tensor is made or moved."""

import linecache
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._device import DeviceContext

from ..factories import wrap_factories
from ..patching import Note, caller, is_torch, map_argument, wrap, wrap_class

_Device = torch.device
CPU = _Device("cpu")
_TENSOR_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def is_gpu(device: object) -> bool:
    if isinstance(device, _Device):
        return device.type == "cuda"
    if isinstance(device, str):
        return device.partition(":")[0] == "cuda"
    return type(device) is int


class Devices:
    """The GPUs that the script believes in."""

    def __init__(self, count: int, current: int, note: Note) -> None:
        self.count = count
        self.current = current
        self.note = note
        self.named = False
        self._draws_on_gpu = False
        self._waiting_seed: int | None = None

    def mapped(self, device: Any) -> Any:
        if not is_gpu(device):
            return device
        self.named = True
        self.note('"cuda" devices')
        return CPU

    def mapped_type(self, device_type: Any) -> Any:
        return "cpu" if self.mapped(device_type) is CPU else device_type

    def mapped_for_new_tensor(self, device: Any) -> Any:
        if is_gpu(device):
            self.start_drawing_on_gpu()
        return self.mapped(device)

    def seed(self, seed: int) -> None:
        """One generator serves for both devices. A GPU's seed waits until a tensor is made on a GPU, since
        a seed for each rank's GPU must not reach weights that are initialised on the CPU and then moved."""
        if self._draws_on_gpu:
            torch.default_generator.manual_seed(seed)
        elif not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(seed).get_state()):
            self._waiting_seed = seed

    def forget_seed(self) -> None:
        self._waiting_seed = None

    def start_drawing_on_gpu(self) -> None:
        self._draws_on_gpu = True
        if self._waiting_seed is not None:
            torch.default_generator.manual_seed(self._waiting_seed)
            self.forget_seed()


def map_devices(devices: Devices) -> None:
    _map_new_tensors(devices)
    _map_moves(devices)
    _map_tensor_types(devices)
    _map_pinned_memory(devices)
    _pass_assertions_of_is_cuda(devices)
    wrap_class(torch, "device", _device_from_index)
    map_argument(torch.serialization, "default_restore_location", 1, "location", devices.mapped_type)


def _device_from_index(device: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) is int:
        return device("cuda", args[0])
    return device(*args, **kwargs)


def _map_new_tensors(devices: Devices) -> None:
    def make(factory: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = devices.mapped_for_new_tensor(kwargs["device"])
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return factory(*args, **kwargs)

    def generator(original: Callable[..., Any], device: Any = "cpu") -> Any:
        return original(devices.mapped(device))

    wrap_factories(make)
    wrap_class(torch, "Generator", generator)
    map_argument(DeviceContext, "__init__", 1, "device", devices.mapped_for_new_tensor)


def _map_moves(devices: Devices) -> None:
    def cuda(
        _: object,
        tensor: torch.Tensor,
        device: Any = None,
        non_blocking: bool = False,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> torch.Tensor:
        return tensor.to("cuda", memory_format=memory_format)

    map_argument(torch.Tensor, "to", 1, "device", devices.mapped)
    map_argument(torch.nn.Module, "to", 1, "device", devices.mapped)
    wrap(torch.Tensor, "cuda", cuda)


def _map_tensor_types(devices: Devices) -> None:
    """`torch.cuda.FloatTensor` and its kin, as classes and as strings."""

    def construct(on_cpu: Any) -> Callable[..., torch.Tensor]:
        def make(_: object, /, *args: Any, device: Any = None) -> torch.Tensor:
            devices.mapped_for_new_tensor("cuda")
            return on_cpu(*args)

        return make

    def cpu_type(kind: Any) -> Any:
        if isinstance(kind, str):
            return kind.replace("torch.cuda.", "torch.")
        return getattr(torch, kind.__name__) if isinstance(kind, type) and kind.__module__ == "torch.cuda" else kind

    for kind in _TENSOR_TYPES:
        wrap_class(torch.cuda, f"{kind}Tensor", construct(getattr(torch, f"{kind}Tensor")))
    map_argument(torch.Tensor, "type", 1, "dtype", cpu_type)
    map_argument(torch, "set_default_tensor_type", 0, "t", cpu_type)


def _pass_assertions_of_is_cuda(devices: Devices) -> None:
    """A branch on `is_cuda` must take the CPU's way, but an assertion of it would only stop the script."""
    truth = torch.Tensor.is_cuda

    def is_cuda(tensor: torch.Tensor) -> bool:
        if devices.named and not is_torch(frame := caller()):
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            if re.match(r"\s*assert\b", line) and not re.search(r"\bnot\s+[\w.\[\]]+\.is_cuda", line):
                return True
        return truth.__get__(tensor)

    torch.Tensor.is_cuda = property(is_cuda)


def _map_pinned_memory(devices: Devices) -> None:
    def pin_memory(_: object, tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
        devices.note("pinned memory")
        return tensor.clone()

    wrap(torch.Tensor, "pin_memory", pin_memory)
    warnings.filterwarnings("ignore", "'pin_memory' argument is set as true")
