"""Runs one call on one device, and as DTensors on gloo processes over loopback. Exits 1 if the results differ."""

import os
import tempfile
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.tensor import DeviceMesh, DTensor


def flatten(result: Any) -> list[torch.Tensor]:
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in flatten(item)]
    return [] if result is None else [result if isinstance(result, torch.Tensor) else torch.tensor(result)]


def gathered(results: list[torch.Tensor]) -> list[torch.Tensor]:
    return [one.full_tensor() if isinstance(one, DTensor) else one for one in results]


def differ(expected: list[torch.Tensor], actual: list[torch.Tensor]) -> bool:
    """By a shape, or by far more than rounding."""
    return [one.shape for one in expected] != [one.shape for one in actual] or not all(
        torch.allclose(a.to(torch.complex128), b.to(torch.complex128), rtol=1e-3, atol=1e-3)
        for a, b in zip(expected, actual, strict=True)
    )


def on_gloo(call: Callable[..., Any], wholes: Any, placements: Any, ranks: Any) -> tuple[bool, str]:
    """Whether some rank ends with a wrong result, and the results. A refusal is not a wrong result."""
    expected = flatten(call(*[whole.clone() for whole in wholes]))

    def run(rank: int, folder: str) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = dist.FileStore(f"{folder}/store", len(ranks))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=len(ranks), timeout=timedelta(seconds=20))
        mesh = DeviceMesh("cpu", range(len(ranks)))
        operands = [
            DTensor.from_local(piece.clone(), mesh, [placement], shape=whole.shape, stride=whole.stride())
            for whole, placement, piece in zip(wholes, placements, ranks[rank], strict=True)
        ]
        torch.save([one.clone() for one in gathered(flatten(call(*operands)))], f"{folder}/{rank}")
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        try:
            mp.start_processes(run, (folder,), len(ranks), start_method="fork")
        except (mp.ProcessRaisedException, mp.ProcessExitedException) as error:
            return False, f"DTensor refuses: {str(error).strip().splitlines()[-1]}"
        results = [torch.load(f"{folder}/{rank}") for rank in range(len(ranks))]
    wrong = [actual for actual in results if differ(expected, actual)]
    shown = [[one.tolist() for one in side] for side in (expected, (wrong or results)[0])]
    return bool(wrong), f"one device: {shown[0]}\nDTensor:    {shown[1]}"
