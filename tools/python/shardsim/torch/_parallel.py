"""The launcher, for a function in a test."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from typing import Literal

import torch.distributed as dist

from .. import _core
from .._report import Report, read_result
from ._versions import require_launcher


def _as_main(fn: Callable[..., object]) -> Callable[[], None]:
    needed = sum(
        one.default is one.empty and one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
        for one in inspect.signature(fn).parameters.values()
    )
    if needed > 2:
        raise _core.InputError(
            f"the function may take the rank and the number of ranks, but it needs {needed} arguments"
        )

    def main() -> None:
        from ._private.in_rank.process_group import allow_second_init

        dist.init_process_group("gloo")
        allow_second_init()
        fn(*[int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])][:needed])

    return main


def check_parallel(
    fn: Callable[..., object],
    world_size: int,
    *,
    reference: Callable[..., object] | bool = True,
    steps: int = 3,
    replay_batches: bool = False,
    transport: Literal["nccl", "gloo"] = "nccl",
    strict: bool = False,
    timeout: float = 60,
) -> Report:
    """Runs `fn` on forked ranks and in one process, and compares their training, as the launcher does a script's.

    `fn` is given the rank, and then the number of ranks, if it needs them. The default process group exists already.
    `reference` is another function for the one-process run, or False for none. If nothing can be compared, it raises
    InputError.
    """
    require_launcher()
    from ._launch.inquiry import inquire
    from ._launch.preload import preload
    from ._launch.runs import Launch

    for name, value in (("world_size", world_size), ("steps", steps)):
        if not isinstance(value, int) or value < 1:
            raise _core.InputError(f"{name} must be at least 1, not {value!r}")
    if not timeout > 0:
        raise _core.InputError(f"timeout must be positive, not {timeout!r}")
    if transport not in ("nccl", "gloo"):
        raise _core.InputError(f'transport must be "nccl" or "gloo", not {transport!r}')
    if dist.is_initialized():
        raise _core.InputError("a process group already exists; destroy it first, as each rank is given its own")
    named = fn.func if isinstance(fn, functools.partial) else fn
    launch = Launch(
        name=getattr(named, "__name__", "the function"),
        file=getattr(getattr(named, "__code__", None), "co_filename", ""),
        main=_as_main(fn),
        reference=_as_main(reference if callable(reference) else fn) if reference else None,
        world_size=world_size,
        ranks_per_node=world_size,
        steps=steps,
        replay_batches=replay_batches,
        transport=transport,
        timeout=timeout,
    )
    preload(None, None)
    as_json, as_text = inquire(launch).reports(strict)
    report = json.loads(as_json)
    return Report(report["passed"], [read_result(one) for one in report["scenarios"]], as_text, report)
