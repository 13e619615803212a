"""`python -m shardsim.torch run`, which takes torchrun's place."""

import argparse
import importlib.machinery
import math
import os
import runpy
import shlex
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import _core
from .inquiry import inquire
from .preload import preload
from .runs import Launch

#: torchrun's, with how many values each takes. They are about meeting, restarting and logging, which are ours here.
_IGNORED = {
    None: "rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval start-method event-log-handler "
    "role log-dir redirects tee local-ranks-filter duplicate-stdout-filters duplicate-stderr-filters node-rank "
    "master-addr master-port local-addr logs-specs numa-binding signals-to-handle shutdown-timeout "
    "log-line-prefix-template",
    0: "standalone run-path virtual-local-rank",
}
_SHORT = {"redirects": "-r", "tee": "-t"}


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}", _SHORT.get(name, f"--{name}")]))


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _nodes(text: str) -> int:
    """Of torchrun's MIN:MAX, the most."""
    return max(map(_count, text.split(":", 1)))


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error} in {text!r}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(name: str, **details: Any) -> None:
        parser.add_argument(*_spellings(name), **details)

    add("nproc-per-node", type=_count, required=True, metavar="N", help="ranks on each node")
    add("nnodes", type=_nodes, default=1, metavar="N", help="multiplies the ranks")
    add("reference-args", type=_words, metavar="'ARGS'", help="the one-process run's arguments, in place of ARGS")
    add("no-reference", action="store_true", help="check only order, replicas and races")
    add("steps", type=_count, default=3, metavar="N", help="optimiser steps to check; default 3")
    add("replay-batches", action="store_true", help="give the one-process run the ranks' samples")
    add("transport", choices=("nccl", "gloo"), default="nccl", help="whose rules of order hold; default nccl")
    add("format", choices=("text", "json", "junit", "html"), default="text")
    add("output", default="", metavar="FILE", help="write the report there")
    add("strict", action="store_true", help="make weak checks fail")
    add("timeout", type=_seconds, default=60, metavar="SECONDS", help="for a rank that is busy outside any call")
    add("max-memory", metavar="SIZE", help="such as 8G; default three quarters of the machine's")
    for count, names in _IGNORED.items():
        for name in names.split():
            add(name, action="store_true" if count == 0 else "store", help=argparse.SUPPRESS)
    parser.add_argument("-m", "--module", action="store_true", help="SCRIPT is a module, as with python -m")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")


def with_joined_values(words: list[str]) -> list[str]:
    """argparse would take `--tp=1` after `--reference-args` for an option."""
    for index, word in enumerate(words[:-1]):
        if word in _spellings("reference-args"):
            return [*words[:index], f"{word}={words[index + 1]}", *words[index + 2 :]]
    return words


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
    except Exception:
        print(f"{traceback.format_exc()}internal error, which is a bug in shardsim", file=sys.stderr)
        return 3
