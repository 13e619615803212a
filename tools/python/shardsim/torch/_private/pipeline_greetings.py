"""Mends the dummy messages with which a pipeline's stages open their connections, so that no script is blamed for them.

Before PyTorch 2.14, a stage receives both neighbours' into one buffer, and in 2.9 they are sent in another dtype than
they are received in. Nothing reads them.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._versions import installed


def mended_methods() -> list[tuple[type, str, Callable[..., Any]]]:
    if installed() >= (2, 14):
        return []
    from torch.distributed.pipelining.stage import _PipelineStageBase

    original = _PipelineStageBase._get_init_p2p_neighbors_ops

    def greetings(stage: _PipelineStageBase) -> Any:
        messages = original(stage)
        for message in messages:
            message.tensor = torch.zeros(1, dtype=torch.float32, device=stage.device)
        return messages

    return [(_PipelineStageBase, "_get_init_p2p_neighbors_ops", greetings)]
