"""Runs a function as the ranks of a launcher's job."""

import inspect
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch._dynamo  # noqa: F401 - or else each rank imports it
import torch.distributed as dist

from shardsim.torch._launch.job import Job, Outcome, run_job
from shardsim.torch._private.in_rank import link


@dataclass
class Failure:
    kind: str
    at: str
    message: str
    file: str
    line: int


@dataclass
class Run:
    outcome: Outcome
    #: By rank, for those that got to their end.
    returned: dict
    failures: list

    @property
    def values(self):
        assert not self.failures, self.failures[0].message
        return [self.returned[rank] for rank in sorted(self.returned)]

    def only(self, kind):
        assert [failure.kind for failure in self.failures] == [kind], self.failures
        return self.failures[0]


def launch(function, world_size=2, backend="nccl", ranks_per_node=None, label=None, **options):
    """`function` is given its rank. Without a backend, it starts with no process group."""

    def main():
        if backend:
            dist.init_process_group(backend)
        link.send_record(function(link.own_rank()))

    returned = {}
    with tempfile.TemporaryDirectory() as scratch:
        per_node = ranks_per_node or world_size
        outcome = run_job(Job(world_size, per_node, main, Path(scratch), returned.__setitem__, label, **options))
    return Run(outcome, returned, [Failure(*failure) for failure in outcome.result.failures()])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)
