"""`python -m shardsim.torch run`, which takes torchrun's place."""

import argparse
import importlib.machinery
import os
import runpy
import sys
import types
from collections.abc import Callable
from pathlib import Path

from ... import _core
from .inquiry import inquire
from .preload import preload
from .runs import Launch


def _script(path: str, arguments: list[str], optimize: int = -1) -> Callable[[], None]:
    def main() -> None:
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        module.__file__ = os.path.abspath(path)
        sys.argv, sys.path[0] = [path, *arguments], os.path.dirname(os.path.realpath(path))
        code = compile(Path(path).read_bytes(), module.__file__, "exec", dont_inherit=True, optimize=optimize)
        exec(code, vars(module))

    return main


def _module(name: str, arguments: list[str]) -> Callable[[], None]:
    def main() -> None:
        sys.argv = [name, *arguments]
        runpy.run_module(name, run_name="__main__", alter_sys=True)

    return main


def _file_of_module(name: str) -> str:
    """Imports nothing, since a package may look at the rank as it is imported."""
    spec, folders = None, None
    for part in name.split("."):
        finders = sys.meta_path if folders is None else [importlib.machinery.PathFinder]
        spec = next(filter(None, (finder.find_spec(part, folders) for finder in finders)), None)
        if spec is None:
            raise _core.InputError(f"{name}: there is no such module")
        folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec and spec.origin else name


def _launch_of(options: argparse.Namespace) -> Launch:
    script, make = options.script, _module if options.module else _script
    if options.no_reference and (options.reference_args is not None or options.replay_batches):
        raise _core.InputError("--reference-args and --replay-batches are for the run that --no-reference leaves out")
    if not options.module and not os.path.isfile(script):
        raise _core.InputError(f"{script}: {'is a folder, not a script' if os.path.isdir(script) else 'no such file'}")
    file = _file_of_module(script) if options.module else script
    if options.output and os.path.realpath(options.output) == os.path.realpath(file):
        raise _core.InputError(f"{options.output}: --output would overwrite the script")
    arguments = options.arguments if options.reference_args is None else options.reference_args
    return Launch(
        name=script,
        file=file,
        main=make(script, options.arguments),
        reference=None if options.no_reference else make(script, arguments),
        reference_without_asserts=None if options.module else _script(script, arguments, optimize=1),
        world_size=options.nproc_per_node * options.nnodes,
        ranks_per_node=options.nproc_per_node,
        steps=options.steps,
        replay_batches=options.replay_batches,
        transport=options.transport,
        timeout=options.timeout,
        max_memory=_core.parse_memory(options.max_memory) if options.max_memory else None,
        pictures=options.format == "html",
    )


def run(options: argparse.Namespace) -> int:
    """Gives the exit status."""
    try:
        _core.check_writable(options.output)
        launch = _launch_of(options)
        try:
            preload(*((None, options.script) if options.module else (Path(options.script), None)))
            result = inquire(launch)
        except _core.InputError as error:
            _core.publish_error(str(error), options.format, options.output)
            return 2
        return 0 if result.publish(options.strict, options.format, options.output) else 1
    except _core.InputError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted: all ranks have been stopped, and there is no report", file=sys.stderr)
        return 130
