"""The options of `python -m shardsim.torch run`. They are read before PyTorch is imported."""

import argparse
import math
import shlex
from typing import Any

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
