"""Exchanges the GPUs that a script hands to `torch.distributed` and its wrappers for the CPU."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

from ..patching import map_argument, when_imported, wrap
from .devices import CPU, Devices


def map_distributed(devices: Devices) -> None:
    def dropped(device: Any) -> None:
        for each in device if isinstance(device, list | tuple) else [device]:
            devices.mapped(each)

    def map_stage(module: ModuleType) -> None:
        for stage in (module._PipelineStageBase, module.PipelineStage):
            map_argument(stage, "__init__", 4, "device", devices.mapped)
        map_argument(module._PipelineStage, "__init__", 4, "device", devices.mapped)

    for module in (dist, distributed_c10d):
        map_argument(module, "init_process_group", 8, "device_id", dropped)
        map_argument(module, "new_group", 6, "device_id", dropped)
        map_argument(module, "barrier", 2, "device_ids", dropped)
        map_argument(module, "broadcast_object_list", 3, "device", devices.mapped)
        map_argument(module, "send_object_list", 3, "device", devices.mapped)
        map_argument(module, "recv_object_list", 3, "device", devices.mapped)
    map_argument(DeviceMesh, "__init__", 1, "device_type", devices.mapped_type)
    map_argument(DistributedDataParallel, "__init__", 2, "device_ids", dropped)
    map_argument(DistributedDataParallel, "__init__", 3, "output_device", dropped)
    map_argument(DistributedDataParallel, "_check_comm_hook", 1, "hook", _renamed)
    when_imported("torch.distributed.pipelining.stage", map_stage)
    when_imported("torch.distributed.fsdp.fully_sharded_data_parallel", lambda module: _map_fsdp1(module, devices))


def _renamed(hook: Any) -> Any:
    """DDP knows its bfloat16 hooks by name, and refuses them without NCCL."""
    if not getattr(hook, "__name__", "").startswith("bf16_"):
        return hook
    renamed: Any = functools.update_wrapper(functools.partial(hook), hook)
    renamed.__name__ = "hook"
    return renamed


def _map_fsdp1(module: ModuleType, devices: Devices) -> None:
    def on_cpu(init: Callable[..., None], /, *args: Any, device_id: Any = None, **kwargs: Any) -> None:
        # Given no device, it looks for an accelerator.
        devices.mapped(device_id)
        init(*args, device_id=CPU, **kwargs)

    wrap(module.FullyShardedDataParallel, "__init__", on_cpu)
    wrap(
        sys.modules["torch.distributed.fsdp._init_utils"],
        "_check_module_states_for_sync_module_states",
        lambda *args: None,
    )
    # FSDP1 calls this, and the CPU's streams lack it.
    torch.cpu.Stream.synchronize = lambda stream: None
