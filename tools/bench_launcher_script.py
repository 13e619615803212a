"""The training script that bench_launcher.py times: three steps of a small transformer under FSDP2."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard

VOCABULARY, WIDTH, LAYERS, BATCH, LENGTH = 256, 64, 4, 128, 16

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True) for _ in range(LAYERS)]
model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
for module in (*layers, model):
    fully_shard(module)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    text = torch.randint(VOCABULARY, (BATCH, LENGTH + 1)).chunk(world)[rank]
    F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
