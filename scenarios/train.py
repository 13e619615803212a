"""A sequence-parallel MLP with a classic bug: its norm's gradient is never summed over the ranks. --fixed sums it."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(16)
        self.up, self.down = nn.Linear(16, 64, bias=False), nn.Linear(64, 16, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(self.norm(x)).relu())


dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = Block().cuda()
plan = {"up": ColwiseParallel(input_layouts=Shard(0)), "down": RowwiseParallel(output_layouts=Shard(0))}
parallelize_module(model, init_device_mesh("cuda", (world,)), plan)
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)

for _ in range(100):
    tokens = torch.randn(32, 16, device="cuda").chunk(world)[rank]
    model(tokens).square().sum().backward()
    if "--fixed" in sys.argv:
        dist.all_reduce(model.norm.weight.grad)
    optimizer.step()
    optimizer.zero_grad()
