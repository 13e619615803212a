"""Names the kernel when a script reaches one that exists only for GPUs."""

import ast
import builtins
import functools
import linecache
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import torch

from ..patching import caller, is_torch, wrap, wrap_class

# They are stood in for even where they are installed, so that a run is the same on every machine.
_PACKAGES = ("triton", "flash_attn", "flash_attn_interface", "transformer_engine")
_TRITON_DECORATORS = ("jit", "autotune", "heuristics")
_CATCH_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_fallback = torch.library.Library("_", "IMPL")


class GpuOnlyError(NotImplementedError):
    def __init__(self, kernel: str) -> None:
        super().__init__(f"{kernel} exists only for GPUs, and shardsim runs the script on CPUs")


@functools.cache
def name_gpu_only_ops() -> None:
    """This touches every op's table, 30 MB in all, which forked ranks share if their parent has called it."""

    def no_cpu_kernel(op: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise GpuOnlyError(f"the op {op.name()}")

    _fallback.fallback(no_cpu_kernel, "CPU")


def refuse_gpu_kernels() -> None:
    name_gpu_only_ops()
    for name in ("CUDAGraph", "graph"):
        wrap_class(torch.cuda, name, _refusal(f"a CUDA graph (torch.cuda.{name})"))
    for name in ("make_graphed_callables", "graph_pool_handle"):
        wrap(torch.cuda, name, _refusal(f"a CUDA graph (torch.cuda.{name})"))
    if hasattr(torch.accelerator, "Graph"):
        wrap_class(torch.accelerator, "Graph", _refusal("a CUDA graph (torch.accelerator.Graph)"))
    builtins.__import__ = functools.partial(_import, builtins.__import__)


def _refusal(kernel: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise GpuOnlyError(kernel)

    return refuse


def _import(
    original: Callable[..., Any],
    /,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> Any:
    """A stand-in never enters `sys.modules`, so whoever looks for the package does not find it."""
    if level == 0 and name.startswith(_PACKAGES) and (package := name.partition(".")[0]) in _PACKAGES:
        importer = caller()
        if not is_torch(importer) and importer.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES:
            if _has_a_way_without(importer):
                raise ModuleNotFoundError(f"{name} exists only for GPUs", name=package)
            return _StandIn(name if fromlist else package)
    return original(name, globals, locals, fromlist, level)


def _has_a_way_without(importer: FrameType) -> bool:
    """Whether this import statement, or one that led to it, is in a `try` that would catch its failure."""
    frame: FrameType | None = importer
    while frame is not None:
        if _is_guarded_import(frame):
            return True
        frame = frame.f_back
    return False


def _is_guarded_import(frame: FrameType) -> bool:
    line = frame.f_lineno
    if "import " not in linecache.getline(frame.f_code.co_filename, line):
        return False
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return any(
        isinstance(node, ast.Try)
        and node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0)
        and any(map(_catches_import_error, node.handlers))
        for node in ast.walk(ast.parse(source))
    )


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or any(
        isinstance(node, ast.Name) and node.id in _CATCH_IMPORT_ERROR for node in ast.walk(handler.type)
    )


class _StandIn:
    """Anything in a package for GPUs. It can be named and derived from, and Triton's kernels can be defined."""

    __version__ = "0.0.0"

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> "_StandIn":
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return _StandIn(f"{self._name}.{attribute}")

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self._name, (), {"__init__": _refusal(self._name)}),)

    def __or__(self, other: object) -> object:
        return Any

    __ror__ = __or__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        package, last = self._name.partition(".")[0], self._name.rpartition(".")[2]
        if package != "triton":
            raise GpuOnlyError(self._name)
        if last in _TRITON_DECORATORS:
            return _TritonKernel(args[0]) if args and callable(args[0]) else _TritonKernel
        # Scripts size their grids with these two before the launch, which is where the kernel's name is known.
        if last == "cdiv":
            return -(-args[0] // args[1])
        if last == "next_power_of_2":
            return 1 << (args[0] - 1).bit_length()
        return self


class _TritonKernel:
    def __init__(self, function: Any) -> None:
        self.__name__ = function.__name__

    def __getitem__(self, grid: object) -> "_TritonKernel":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GpuOnlyError(f"the Triton kernel {self.__name__}")
