"""Runs a script that was written for GPUs on CPUs.

Every tensor really is on the CPU, and says so. The script is told that there are GPUs, and a GPU that it names is
exchanged for the CPU on its way into PyTorch. PyTorch itself is told that there are none.
"""

from ..patching import Note, once_each
from .attention import map_attention
from .batch_norm import add_sync_batch_norm
from .compilers import run_eagerly
from .devices import Devices, map_devices
from .distributed import map_distributed
from .flex_attention import map_flex_attention
from .gpu_only import name_gpu_only_ops, refuse_gpu_kernels
from .precision import map_mixed_precision
from .runtime import hide_real_gpus, map_runtime

__all__ = ["asked_for_gpu", "hide_real_gpus", "map_gpus", "name_gpu_only_ops"]

_devices: Devices | None = None


def map_gpus(count: int, local_rank: int, note: Note) -> None:
    """Shows the script `count` GPUs. `note` is told, once each, of what the script used."""
    global _devices
    note = once_each(note)
    _devices = Devices(count, local_rank, note)
    hide_real_gpus()
    map_devices(_devices)
    map_runtime(_devices)
    map_distributed(_devices)
    map_mixed_precision(_devices)
    map_attention(note)
    map_flex_attention(note)
    add_sync_batch_norm(note)
    run_eagerly(note)
    refuse_gpu_kernels()


def asked_for_gpu() -> bool:
    return _devices is not None and _devices.named
