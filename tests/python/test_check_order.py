import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import shardsim
from shardsim.torch import check_order


class TwoBranches(nn.Module):
    def __init__(self, swapped):
        super().__init__()
        self.left, self.right, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 2)
        self.swapped = swapped

    def forward(self, x):
        for module in (self.right, self.left) if self.swapped else (self.left, self.right):
            x = module(x)
        return self.head(x)


def train(swapped):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = TwoBranches(swapped)
    for module in (model.left, model.right, model):
        fully_shard(module, mesh=mesh)
    model(torch.ones(2, 8)).sum().backward()


def test_fsdp_modules_called_in_different_orders():
    report = check_order(lambda: train(False), 4)
    assert report, report
    assert {call["op"] for call in report.calls[0]} == {"all_gather", "reduce_scatter"}
    (failure,) = check_order(lambda rank: train(rank == 2), 4).failures
    assert failure.kind == "collective_mismatch"
    assert "left.weight" in failure.message
    assert "right.weight" in failure.message
    assert failure.file == __file__


def test_a_collective_under_a_rank_branch():
    def step():
        loss = torch.ones(3)
        dist.broadcast(loss, 0)
        dist.all_gather([torch.ones(3) for _ in range(3)], loss)
        dist.barrier()
        if dist.get_rank() == 0:
            dist.all_reduce(loss, dist.ReduceOp.MAX)

    (failure,) = check_order(step, 3).failures
    assert (failure.kind, failure.line) == ("deadlock", step.__code__.co_firstlineno + 6)


def test_groups_and_reductions():
    def step(rank, last):
        groups = [dist.new_group([0, 1]), dist.new_group([2, 3, 4])]
        op = last if rank == 4 else dist.ReduceOp.SUM
        dist.all_reduce(torch.ones(2 if rank < 2 else 5), op, groups[rank >= 2])

    assert check_order(lambda rank: step(rank, dist.ReduceOp.SUM), 5)
    assert check_order(lambda rank: step(rank, dist.ReduceOp.MAX), 5).failures[0].kind == "collective_mismatch"


def test_a_ring_needs_sends_that_do_not_block():
    def ring(rank, send):
        request = send(torch.ones(2), (rank + 1) % 3)
        dist.recv(torch.ones(2), (rank - 1) % 3)
        if request:
            request.wait()

    assert check_order(lambda rank: ring(rank, dist.isend), 3)
    assert check_order(lambda rank: ring(rank, dist.send), 3).failures[0].kind == "deadlock"


def test_no_communication_is_no_pass():
    with pytest.raises(shardsim.InputError, match="nothing to check"):
        check_order(lambda: None, 2)
