import torch
import torch.distributed as dist
from shardsim.torch import check_order


def step(rank):
    loss = torch.ones(1)
    if rank == 0:
        dist.all_reduce(loss)


assert check_order(step, 4).failures[0].kind == "deadlock"
