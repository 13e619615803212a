"""Does once, before the ranks are forked, what each of them would otherwise pay for in time and memory."""

import ast
import contextlib
import importlib
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from .._private.in_rank.gpus import hide_real_gpus, name_gpu_only_ops

# Optimisers import torch._dynamo when they are first used.
_TORCH = (
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.optim",
    "torch.distributed.pipelining",
    "torch.distributed.tensor.parallel",
)
# These ask for neither the rank nor a GPU as they are imported. The Trainer is left out: Arrow starts a thread.
_TRANSFORMERS = ("transformers.modeling_utils", "transformers.models.auto.modeling_auto")
_LEAVE_THE_ENVIRONMENT_ALONE = {*sys.stdlib_module_names, "torch", "numpy", "accelerate", "datasets", "tqdm"}


def preload(script: Path | None, module: str | None) -> None:
    """For the launcher's own process only: it loses its GPUs too."""
    hide_real_gpus()
    name_gpu_only_ops()
    for name in _TORCH:
        importlib.import_module(name)
    # A script that cannot be read, or a library that cannot be imported, is for the ranks to report.
    with contextlib.suppress(Exception):
        if begins_by_importing("transformers", script or Path(f"{module}.py")):
            for name in _TRANSFORMERS:
                importlib.import_module(name)


def remove_files_of_imports() -> None:
    """For a process that ends without Python's clean-up. Older releases of PyTorch make a folder as they load."""
    if folder := getattr(sys.modules.get("torch.distributed.nn.jit.instantiator"), "_TEMP_DIR", None):
        folder.cleanup()


def begins_by_importing(package: str, script: Path) -> bool:
    """Whether it imports the installed package before anything that could change what the package finds."""
    beside = [str(script.resolve().parent)]
    for name in _leading_imports(ast.parse(script.read_bytes())):
        if PathFinder.find_spec(name, beside) is not None:
            return False
        if name not in _LEAVE_THE_ENVIRONMENT_ALONE:
            return name == package
    return False


def _leading_imports(source: ast.Module) -> Iterator[str]:
    for statement in source.body[ast.get_docstring(source) is not None :]:
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module.partition(".")[0]
        else:
            return
