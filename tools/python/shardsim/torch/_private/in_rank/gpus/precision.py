"""Makes the GPU's autocast and loss scaling the CPU's."""

from collections.abc import Callable
from typing import Any

import torch

from ..patching import called_by_torch, wrap
from .devices import Devices, is_gpu


def map_mixed_precision(devices: Devices) -> None:
    def autocast(
        init: Callable[..., None],
        self: object,
        device_type: str,
        dtype: torch.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if is_gpu(device_type):
            if enabled:
                devices.note("autocast")
            device_type, dtype = "cpu", dtype or gpu_default
        init(self, device_type, dtype, enabled, cache_enabled)

    def scaler(init: Callable[..., None], self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        init(self, "cpu" if is_gpu(device) else device, *args, **kwargs)
        if is_gpu(device) and self.is_enabled():
            devices.note("GradScaler")

    def ask_of_cpu(query: Callable[[str], Any], device_type: str = "cuda") -> Any:
        return query("cpu" if device_type == "cuda" and not called_by_torch() else device_type)

    def decorate_for_cpu(decorate: Callable[..., Any], /, *args: Any, device_type: str, **kwargs: Any) -> Any:
        return decorate(*args, device_type="cpu" if is_gpu(device_type) else device_type, **kwargs)

    gpu_default = torch.get_autocast_dtype("cuda")
    wrap(torch.autocast, "__init__", autocast)
    wrap(torch.amp.GradScaler, "__init__", scaler)
    wrap(torch, "is_autocast_enabled", ask_of_cpu)
    wrap(torch, "get_autocast_dtype", ask_of_cpu)
    wrap(torch, "get_autocast_gpu_dtype", lambda _: torch.get_autocast_dtype("cpu"))
    wrap(torch.amp, "custom_fwd", decorate_for_cpu)
    wrap(torch.amp, "custom_bwd", decorate_for_cpu)
