"""Answers what a script asks of `torch.cuda` and `torch.accelerator`."""

import collections
import contextlib
import os
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..patching import called_by_torch, map_argument, wrap, wrap_class
from .devices import CPU, Devices, is_gpu
from .streams import Event, Stream

_MEMORY = 80 << 30
# An A100's. On later GPUs, libraries choose float8 and other kernels that CPUs lack.
_PROPERTIES = types.SimpleNamespace(
    name="shardsim CPU",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=108,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    L2_cache_size=40 << 20,
    is_integrated=0,
    is_multi_gpu_board=0,
    gcnArchName="",
    uuid="00000000-0000-0000-0000-000000000000",
)
_MODULES = (
    torch.cuda,
    torch.cuda.memory,
    torch.cuda.random,
    torch.cuda.nvtx,
    torch.cuda.profiler,
    torch.accelerator,
    torch.accelerator.memory,
    *([torch.accelerator.random] if hasattr(torch.accelerator, "random") else []),
)


def hide_real_gpus() -> None:
    """The driver reads this when it is first used, and a process that it has been used in cannot fork."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # transformers would download kernels for the GPUs that it believes in.
    os.environ["USE_HUB_KERNELS"] = "NO"


def map_runtime(devices: Devices) -> None:
    _map_presence(devices)
    _map_current_device(devices)
    _map_streams(devices)
    _map_generators(devices)
    _map_memory(devices)
    _map_profilers(devices)


def _answer(devices: Devices, phrase: str | None, names: str, answer: Callable[..., Any]) -> None:
    """Replaces the functions of these names, in each of the modules that has them."""

    def answered(_: object, /, *args: Any, **kwargs: Any) -> Any:
        if phrase is not None and not called_by_torch():
            devices.note(phrase)
        return answer(*args, **kwargs)

    for module in _MODULES:
        for name in vars(module).keys() & names.split():
            (wrap_class if isinstance(getattr(module, name), type) else wrap)(module, name, answered)


def _always(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _map_presence(devices: Devices) -> None:
    def lie(truth: object, told: object) -> Callable[..., Any]:
        return lambda *args, **kwargs: truth if called_by_torch() else told

    _answer(devices, None, "is_available", lie(False, True))
    _answer(devices, "the GPU count", "device_count", lie(0, devices.count))
    _answer(devices, None, "current_accelerator", lie(None, torch.device("cuda")))
    _answer(devices, None, "is_initialized", lambda: devices.named and not called_by_torch())
    _answer(devices, None, "init", _always(None))
    _answer(devices, None, "_lazy_call", lambda call, **kwargs: None if called_by_torch() else call())
    _answer(devices, None, "is_bf16_supported is_tf32_supported can_device_access_peer", lie(False, True))
    _answer(devices, "GPU properties", "get_device_properties", _always(_PROPERTIES))
    _answer(devices, "GPU properties", "get_device_name", _always(_PROPERTIES.name))
    _answer(devices, "GPU properties", "get_device_capability", _always((_PROPERTIES.major, _PROPERTIES.minor)))
    _answer(devices, "GPU properties", "utilization temperature power_draw clock_rate", _always(0))
    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    if hasattr(torch.accelerator, "get_device_capability"):
        wrap(torch.accelerator, "get_device_capability", _always({"supported_dtypes": dtypes}))
    wrap(torch.distributed, "is_nccl_available", lie(False, True))
    wrap(torch.cuda.nccl, "version", _always((2, 27, 0)))
    # A CUDA build names its accelerator even when it sees no GPU.
    torch._C._get_accelerator = _always(CPU)
    torch._C._accelerator_getAccelerator = _always(None)


def _map_current_device(devices: Devices) -> None:
    def set_device(device: Any) -> None:
        if is_gpu(device):
            devices.mapped(device)
            index = torch.device(device).index if device != -1 else None
            devices.current = devices.current if index is None else index

    @contextlib.contextmanager
    def on_device(device: Any) -> Iterator[None]:
        before = devices.current
        set_device(device)
        try:
            yield
        finally:
            devices.current = before

    _answer(devices, None, "set_device set_device_index set_device_idx", set_device)
    _answer(devices, None, "current_device current_device_index current_device_idx", lambda: devices.current)
    _answer(devices, None, "device device_index device_of", on_device)


def _map_streams(devices: Devices) -> None:
    def for_gpus(stand_in: type) -> Callable[..., Any]:
        return lambda real, /, *args, **kwargs: (real if called_by_torch() else stand_in)(*args, **kwargs)

    phrase = "streams and events"
    _answer(devices, phrase, "current_stream default_stream", _always(Stream()))
    _answer(devices, phrase, "stream StreamContext", lambda stream: contextlib.nullcontext())
    _answer(devices, phrase, "set_stream", _always(None))
    _answer(devices, "synchronize", "synchronize", _always(None))
    _answer(devices, None, "set_sync_debug_mode", _always(None))
    _answer(devices, None, "is_current_stream_capturing", _always(False))
    for kind in (Stream, Event):
        setattr(torch.cuda, kind.__name__, kind)
        setattr(torch.cuda.streams, kind.__name__, kind)
        wrap_class(torch, kind.__name__, for_gpus(kind))
        wrap(kind, "__init__", lambda init, /, *args, **kwargs: devices.note(phrase) or init(*args, **kwargs))
    wrap(torch.Tensor, "record_stream", _always(None))


def _map_generators(devices: Devices) -> None:
    def manual_seed(seed: int) -> None:
        # torch.manual_seed passes its seed on to the GPUs, and then seeds the CPU.
        if called_by_torch():
            devices.forget_seed()
        else:
            devices.seed(int(seed))

    def get_state(device: Any = None) -> torch.Tensor:
        devices.start_drawing_on_gpu()
        return torch.get_rng_state()

    def set_state(new_state: torch.Tensor, device: Any = None) -> None:
        # A state that a real GPU saved has another size, and means nothing to the CPU's generator.
        if new_state.shape == get_state().shape:
            torch.set_rng_state(new_state)

    phrase = "the GPUs' random generators"
    _answer(devices, phrase, "manual_seed manual_seed_all", manual_seed)
    _answer(devices, phrase, "seed seed_all", _always(None))
    _answer(devices, phrase, "initial_seed", lambda device=None: torch.initial_seed())
    _answer(devices, phrase, "get_rng_state", get_state)
    _answer(devices, phrase, "get_rng_state_all", lambda: [get_state() for _ in range(devices.count)])
    _answer(devices, phrase, "set_rng_state", set_state)
    _answer(devices, phrase, "set_rng_state_all", lambda new_states: set_state(next(iter(new_states))))
    torch.cuda.default_generators = (torch.default_generator,) * devices.count


def _map_memory(devices: Devices) -> None:
    phrase = "memory statistics"
    amounts = "memory_allocated memory_reserved memory_cached memory_usage device_memory_used"
    peaks = "max_memory_allocated max_memory_reserved max_memory_cached"
    resets = (
        "reset_peak_memory_stats reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached "
        "reset_peak_host_memory_stats reset_accumulated_host_memory_stats _record_memory_history _dump_snapshot"
    )
    settings = "empty_cache empty_host_cache ipc_collect set_per_process_memory_fraction _set_allocator_settings"
    _answer(devices, phrase, f"{amounts} {peaks}", _always(0))
    _answer(devices, phrase, resets, _always(None))
    _answer(devices, None, settings, _always(None))
    _answer(devices, phrase, "memory_stats host_memory_stats", lambda *args, **kwargs: collections.defaultdict(int))
    _answer(devices, phrase, "mem_get_info get_memory_info", _always((_MEMORY, _MEMORY)))
    _answer(devices, phrase, "memory_summary list_gpu_processes", _always(""))
    _answer(devices, phrase, "memory_snapshot", lambda *args, **kwargs: [])
    _answer(devices, phrase, "_snapshot", lambda *args, **kwargs: {"segments": [], "device_traces": []})


def _map_profilers(devices: Devices) -> None:
    phrase = "GPU profiling"

    def without_gpu(activities: Any) -> Any:
        kinds = torch.profiler.ProfilerActivity
        if activities is None or kinds.CUDA not in activities:
            return activities
        devices.note(phrase)
        return [kinds.CPU]

    @contextlib.contextmanager
    def no_range(*args: Any, **kwargs: Any) -> Iterator[None]:
        yield

    _answer(devices, phrase, "range_push range_pop range_start range_end mark start stop", _always(0))
    _answer(devices, phrase, "range profile", no_range)
    runtime = types.SimpleNamespace(cudaProfilerStart=_always(0), cudaProfilerStop=_always(0))
    _answer(devices, phrase, "cudart", _always(runtime))
    _answer(devices, None, "check_error", _always(None))
    wrap(torch.autograd.profiler, "emit_nvtx", no_range)
    map_argument(torch.profiler.profile, "__init__", 1, "activities", without_gpu)
