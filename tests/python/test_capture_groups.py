"""Captures on gloo in which the ranks take different parts: groups and meshes of some ranks, and paths of their own."""

import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from forked import on_gloo
from test_capture_training import CHOSEN, EXPERTS, HIDDEN, WIDTH, by_loop
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from shardsim.torch import CaptureError, capture

RANKS = 3
#: By name: what makes the step from the mesh of all ranks, and its outcome.
CASES = {}


def case(outcome):
    return lambda make: CASES.update({make.__name__: (make, outcome)})


def placed(mesh, placement=None, rows=6):
    return distribute_tensor(torch.arange(rows * 2.0).view(rows, 2).sin(), mesh, [placement or Shard(0)])


def summed_over(x, group):
    own = x.to_local().clone()
    dist.all_reduce(own, group=group)
    return own


@case("passes")
def groups_of_unequal_sizes(mesh):
    x, group = placed(mesh), [dist.new_group(ranks) for ranks in ([0, 2], [1])][mesh.get_rank() % 2]
    return lambda: (summed_over(x, group), funcol.broadcast(x.to_local(), 2, mesh) * 1)


@case("passes")
def group_that_leaves_a_rank_out(mesh):
    x, group = placed(mesh), dist.new_group([1, 2])
    return lambda: DTensor.from_local(summed_over(x, group).exp(), mesh, [Shard(0)]).sum(0)


@case("replica_mismatch")
def sum_of_some_ranks_called_whole(mesh):
    x, group = placed(mesh), dist.new_group([0, 1])
    return lambda: DTensor.from_local(summed_over(x, group), mesh)


@case("passes")
def uneven_splits(mesh):
    x, rank = placed(mesh, rows=9), mesh.get_rank()

    def step():
        routed = torch.empty([6, 3, 0][rank], 2)
        dist.all_to_all_single(routed, x.to_local(), [2 - rank] * 3, [2, 1, 0])
        return routed

    return step


def made_by_one_rank(mesh, is_sent):
    x = placed(mesh)

    def step():
        own = x.to_local() * 3 if mesh.get_rank() == 2 else torch.zeros(2, 2)
        if is_sent:
            dist.broadcast(own, 2)
        return DTensor.from_local(own, mesh)

    return step


@case("weak")
def broadcast_of_what_one_rank_made(mesh):
    return made_by_one_rank(mesh, is_sent=True)


@case("replica_mismatch")
def forgotten_broadcast(mesh):
    return made_by_one_rank(mesh, is_sent=False)


@case("weak")
def replica_that_one_rank_reads(mesh):
    x, y = placed(mesh, Replicate()), placed(mesh)
    return lambda: (x.to_local() if mesh.get_rank() == 1 else None, y * 2)


@case("passes")
def mesh_of_some_ranks(mesh):
    some = DeviceMesh("cpu", [1, 2])
    x, w = placed(some, rows=5).requires_grad_(), placed(some, Replicate(), 2).requires_grad_()

    def step():
        loss = (x @ w).tanh().sum()
        loss.backward()
        return loss, loss.full_tensor(), x.grad, w.grad

    return step


@case("passes")
def two_meshes_with_other_ops(mesh):
    own = [DeviceMesh("cpu", ranks) for ranks in ([0, 2], [1])][mesh.get_rank() % 2]
    x = placed(own, rows=5)

    def step():
        total = (x.sin() if own.size() == 2 else x.exp() * 2).sum(0).full_tensor().clone()
        dist.all_reduce(total)
        return DTensor.from_local(total, mesh)

    return step


@case("replica_mismatch")
def shards_of_some_ranks_called_whole(mesh):
    some = DeviceMesh("cpu", [1, 2])
    x = placed(some)
    return lambda: DTensor.from_local(x.to_local(), some)


@case("weak")
def ranks_whose_tokens_go_to_other_experts(mesh):
    torch.manual_seed(0)
    x = distribute_tensor(torch.randn(4, WIDTH), mesh, [Shard(0)])
    chosen = distribute_tensor(torch.tensor([[0, 1], [2, 3], [1, 3], [3, 1]]), mesh, [Shard(0)])
    shapes = (EXPERTS, 2 * HIDDEN, WIDTH), (EXPERTS, WIDTH, HIDDEN)
    weights = [distribute_tensor(torch.randn(shape) / 4, mesh).requires_grad_() for shape in shapes]

    def step():
        own = [one.to_local(grad_placements=[Partial()]) for one in weights]
        mixed = by_loop(x.to_local(), chosen.to_local(), x.to_local()[:, :CHOSEN].softmax(1), *own)
        (mixed.sum() + sum(one.square().sum() for one in own)).backward()
        return mixed, [one.grad for one in weights]

    return step


@case("passes")
def dtypes_that_gloo_lacks(mesh):
    narrow = [(placed(mesh, rows=40) * 99).to(dtype) for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.int16)]
    return lambda: [(one.t(), one.float() * 2, one.to_local().t()) for one in narrow]


def outcome_of(step):
    try:
        report = capture(step).replay()
    except CaptureError as error:
        return str(error)
    assert report.failures or report.scenarios[0].checks > 0
    return report.failures[0].kind if report.failures else "weak" if report.warnings else "passes"


@pytest.fixture(scope="module")
def outcomes_by_rank():
    def judge(rank):
        mesh = init_device_mesh("cpu", (RANKS,))
        return {name: outcome_of(make(mesh)) for name, (make, _) in CASES.items()}

    return on_gloo(RANKS, judge, lambda rank: os.environ.update(GLOO_SOCKET_IFNAME="lo"))


@pytest.mark.parametrize("name", CASES)
def test_every_rank_comes_to_the_same_verdict(outcomes_by_rank, name):
    assert [outcomes[name] for outcomes in outcomes_by_rank] == [CASES[name][1]] * RANKS
