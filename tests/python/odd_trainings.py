"""Training programs whose layouts or steps are hard to line up with one process's. See trainings.py."""

from collections import OrderedDict

import numpy
import torch
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from trainings import GatedShard, Mlp, _Exchange, average, batches, seeded, train


def zero3(rank, world, fault=None):
    """The optimiser has a flat, padded chunk of each parameter, and some chunks of a norm are all padding."""
    model = seeded()
    parameters = list(model.parameters())

    def padded(tensor):
        return F.pad(tensor.flatten(), (0, -tensor.numel() % world))

    shards = [padded(p.detach()).chunk(world)[rank].clone().requires_grad_() for p in parameters]

    def scatter():
        for p, shard in zip(parameters, shards, strict=True):
            shard.grad = torch.empty_like(shard)
            is_summed = fault == "summed" and p is model[0].norm.weight
            dist.reduce_scatter_tensor(
                shard.grad, padded(p.grad), dist.ReduceOp.SUM if is_summed else dist.ReduceOp.AVG
            )

    def gather():
        for p, shard in zip(parameters, shards, strict=True):
            dist.all_gather_into_tensor(flat := torch.empty(shard.numel() * world), shard.detach())
            p.data.copy_(flat[: p.numel()].view_as(p))

    train(model, batches(rank, world), torch.optim.AdamW(shards, lr=1e-2), scatter, gather)


def traced_pipeline(rank, world):
    from torch.distributed.pipelining import ScheduleGPipe, SplitPoint, pipeline

    model = seeded()
    if world == 1:
        return train(model, batches())
    pipe = pipeline(model, (torch.zeros(12, 8),), split_spec={"1": SplitPoint.BEGINNING})
    schedule = ScheduleGPipe(pipe.build_stage(rank, torch.device("cpu")), 2, F.mse_loss)
    optimizer = torch.optim.AdamW(pipe.get_stage_module(rank).parameters(), lr=1e-2)
    for x, y in batches():
        schedule.step(x) if rank == 0 else schedule.step(target=y)
        optimizer.step()
        optimizer.zero_grad()


class LocalExperts(nn.Module):
    """Each rank draws only its own experts, and numbers them from 0."""

    def __init__(self, world):
        super().__init__()
        self.world = world
        self.experts = nn.ModuleList(Mlp() for _ in range(4 // world))

    def forward(self, x):
        arrived = differentiable.all_to_all_single(torch.empty_like(x), x)
        by_expert = arrived.view(self.world, len(self.experts), -1, 8).unbind(1)
        out = torch.stack([expert(rows) for expert, rows in zip(self.experts, by_expert, strict=True)], 1)
        return differentiable.all_to_all_single(torch.empty_like(x), out.flatten(0, 2))


def local_experts(rank, world):
    torch.manual_seed(rank)
    # Row r of the whole batch goes to expert r % 4, on any number of ranks.
    by_expert = (x.view(-1, 4, 8).transpose(0, 1).flatten(0, 1) for x, _ in batches(rank, world))
    train(nn.Sequential(LocalExperts(world)), ((x, x.sin()) for x in by_expert), scale=1 / world)


class PaddedVocabulary(nn.Module):
    def __init__(self, rank, world):
        super().__init__()
        whole = torch.cat([torch.randn(7, 8), torch.randn(-7 % world, 8)])
        self.weight = nn.Parameter(whole.chunk(world)[rank].clone())
        self.first = rank * len(self.weight)

    def forward(self, x):
        tokens = x[:, :7].argmax(1) - self.first
        is_own = (tokens >= 0) & (tokens < len(self.weight))
        return _Exchange.apply(F.embedding(tokens * is_own, self.weight) * is_own[:, None], True, False)


def padded_vocabulary(rank, world):
    block = seeded(Mlp)
    train(nn.Sequential(PaddedVocabulary(rank, world), block), batches())


def edited_afterwards(rank, world):
    model = seeded()
    train(DistributedDataParallel(model), batches(rank, world))
    if rank == 1:
        model.load_state_dict(seeded().state_dict())


def skipping(rank, world, fault=None):
    model = seeded()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, (x, y) in enumerate(batches(rank, world)):
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()
        average(p.grad for p in model.parameters())
        if not (fault == "one_rank_skips" and (rank, step) == (1, 2)):
            optimizer.step()


def half_type_in_one_process_only(rank, world, fault=None):
    model = seeded()
    model.forward = torch.autocast("cpu", torch.bfloat16, enabled=world == 1)(model.forward)
    train(DistributedDataParallel(model), batches(rank, world), scale=1.01 if fault and world > 1 else 1)


def clipped_large_gradient(rank, world):
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 2000), nn.GELU(), nn.Linear(2000, 2000), nn.Linear(2000, 8)))
    fully_shard(model, mesh=init_device_mesh("cpu", (world,)))
    train(model, batches(rank, world, steps=1), before_step=lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.1))


def always_clipped(rank, world, fault=None):
    model = DistributedDataParallel(seeded())

    def clip_by_hand():
        norm = torch.cat([p.grad.flatten() for p in model.parameters()]).norm()
        for p in model.parameters():
            p.grad *= (0.01 / norm).clamp(max=1)

    train(model, batches(rank, world), before_step=clip_by_hand, scale=1 / world if fault else 1)


def clipped_by_pytorch(rank, world, fault=None):
    model = DistributedDataParallel(seeded())

    def clip():
        for p in model.parameters() if fault == "reduced_twice" else ():
            dist.all_reduce(p.grad)
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)

    train(model, batches(rank, world), before_step=clip)


def summed_draws(rank, world, fault=None):
    model = DistributedDataParallel(Mlp())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(5, 8)).square().sum().backward()
        if fault:
            dist.all_reduce(model.module.up.bias.grad)
        optimizer.step()


def stages_initialised_apart(rank, world):
    """As torchtitan's are: each keeps its layers' names, and draws them in turn from a stream of its own."""
    from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B

    torch.manual_seed(rank)
    stages = {number: nn.Sequential(OrderedDict({str(number): Mlp()})) for number in range(rank, 4, world)}
    if world == 1:
        return train(nn.Sequential(*(stage[0] for stage in stages.values())), batches())
    own = [PipelineStage(stage, number, 4, torch.device("cpu")) for number, stage in stages.items()]
    schedule = ScheduleInterleaved1F1B(own, 2, F.mse_loss)
    optimizer = torch.optim.AdamW([p for stage in stages.values() for p in stage.parameters()], lr=1e-2)
    for x, y in batches():
        schedule.step(x) if rank == 0 else schedule.step(target=y)
        optimizer.step()
        optimizer.zero_grad()


def fixed_mesh(rank, world, slices=False):
    model, mesh = seeded(), init_device_mesh("cpu", (2,))
    train(fully_shard(model, mesh=mesh), batches(rank, 2 if slices else mesh.size()))


def half_initialised(rank, world):
    with torch.device("meta"):
        model = seeded()
    fully_shard(model, mesh=init_device_mesh("cpu", (world,))).to_empty(device="cpu")
    for module in (*model[0].children(), model[1].up, model[1].down):
        getattr(module, "reset_parameters", lambda: None)()
    train(model, batches(rank, world))


def master_weights(rank, world, fault=None):
    model = seeded().bfloat16()
    masters = [p.detach().float() for p in model.parameters()]

    def reduce():
        for p, master in zip(model.parameters(), masters, strict=True):
            master.grad = p.grad.float()
        average(master.grad for master in masters)

    def copy_back():
        for p, master in zip(model.parameters(), masters, strict=True):
            if not (fault == "stale" and rank == 1):
                p.data.copy_(master)

    data = ((x.bfloat16(), y) for x, y in batches(rank, world))
    train(model, data, torch.optim.AdamW(masters, lr=0.05), reduce, copy_back)


def prefetching(rank, world, uses_numpy=False, fault=None):
    """As nanoGPT does: each rank draws its batches one ahead, and rank 0 evaluates with the same function."""
    torch.manual_seed(rank)
    model = DistributedDataParallel(Mlp())
    optimizer, generator = torch.optim.AdamW(model.parameters()), numpy.random.default_rng(rank)

    def draw():
        return torch.from_numpy(generator.normal(size=(3, 8))).float() if uses_numpy else torch.randn(3, 8)

    x, micro_batches = draw(), 4 // world
    for _ in range(3):
        with torch.no_grad():
            if rank == 0:
                model.module.eval()(draw())
        for _ in range(micro_batches):
            loss, x = model.train()(x).square().mean(), draw()
            (loss / (4 if fault else micro_batches)).backward()
        optimizer.step()
        optimizer.zero_grad()


def noisy_targets(rank, world):
    model, rows = DistributedDataParallel(seeded()), torch.randn(24, 8)
    torch.manual_seed(rank + 1)
    loader = DataLoader(rows, batch_size=8 // world, sampler=DistributedSampler(rows))
    train(model, ((x, x + torch.randn_like(x)) for x in loader))


def tied(rank, world, fault=None):
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), GatedShard(rank, world, fault), nn.Linear(8, 8)))
    model[2].weight = model[0].weight
    train(model, batches())


def joined(rank, world, divides_by_all=True):
    model = DistributedDataParallel(seeded())
    with Join([model], divide_by_initial_world_size=divides_by_all):
        train(model, batches(rank, world, steps=3 - rank))


def sampling(rank, world, fault=None):
    """Each rank samples its own actions and masks, and all use rank 0's scale."""
    model = DistributedDataParallel(seeded())
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(rank)
    for x, _ in batches(rank, world):
        dist.broadcast(scale := torch.rand(1), 0)
        policy = torch.distributions.Categorical(logits=model(x * torch.empty_like(x).uniform_()) * scale.item())
        (policy.log_prob(policy.sample()).mean() / (world if fault else 1)).backward()
        optimizer.step()
        optimizer.zero_grad()


def flat_only(rank, world):
    """No module holds the parameters, and the last rank's shard is zeros followed by padding."""
    whole = seeded(lambda: torch.cat([torch.randn(9), torch.ones(8), torch.zeros(8)]))
    shard = F.pad(whole, (0, -25 % world)).chunk(world)[rank].clone().requires_grad_()
    optimizer = torch.optim.AdamW([shard])
    for x, y in batches(rank, world):
        flat = torch.cat(differentiable.all_gather(shard))
        (F.mse_loss((x * flat[:8]).sin() * flat[9:17] + flat[17:25] * flat[8], y) / world).backward()
        optimizer.step()
        optimizer.zero_grad()
