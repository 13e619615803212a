"""Small training programs in many styles, for the launcher's verdicts. Each is right unless it is given a `fault`."""

import copy

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Mlp(nn.Module):
    def __init__(self, hidden=24, dropout=0.0):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(8), nn.Linear(8, hidden), nn.Linear(hidden, 8)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        return x + self.down(self.drop(F.relu(self.up(self.norm(x)))))


def seeded(make=lambda: nn.Sequential(Mlp(), Mlp())):
    torch.manual_seed(0)
    return make()


def batches(rank=0, world=1, steps=3):
    generator = torch.Generator().manual_seed(1)
    for _ in range(steps):
        x = torch.randn(24, 8, generator=generator).chunk(world)[rank]
        yield x, x.flip(1).sin()


def train(model, data, optimizer=None, before_step=lambda: None, after_step=lambda: None, scale=1):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-2)
    for x, y in data:
        (F.mse_loss(model(x).float(), y) * scale).backward()
        before_step()
        optimizer.step()
        after_step()
        optimizer.zero_grad()
        model.zero_grad()


def average(tensors, group=None):
    for tensor in tensors:
        dist.all_reduce(tensor, dist.ReduceOp.AVG, group)


def ddp(rank, world, fault=None):
    model = DistributedDataParallel(seeded(lambda: nn.Sequential(Mlp(dropout=0.3), Mlp())))
    lr = 1e-2 * (world if fault == "scaled_rate" else 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)

    def reduce_again():
        if fault == "reduced_twice":
            dist.all_reduce(model.module[0].up.weight.grad)

    scale = 0.5 if fault == "halved_loss" and world > 1 else 1
    train(model, batches(0 if fault == "same_slice" else rank, world), optimizer, reduce_again, scale=scale)


def by_hand(rank, world, fault=None):
    model = seeded()
    if fault == "own_seed":
        torch.manual_seed(rank)
        model = nn.Sequential(Mlp(), Mlp())
    skipped = model[1].norm.weight if fault == "unreduced" else None
    count = iter(range(99))

    def reduce():
        if not (fault == "late" and next(count) == 2):
            average(p.grad for p in model.parameters() if p is not skipped)

    train(model, batches(rank, world), before_step=reduce)


def batch_norm(rank, world):
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), Mlp()))
    train(DistributedDataParallel(model), batches(rank, world))


def fsdp(rank, world, dtype=None, on_meta=False, hybrid=False, fault=None):
    with torch.device("meta" if on_meta else "cpu"):
        model = seeded()
    shape, names = ((2, world // 2), ("copy", "shard")) if hybrid and world > 1 else ((world,), None)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype and getattr(torch, dtype)))
    if on_meta:
        model.to_empty(device="cpu")
        for module in model.modules():
            getattr(module, "reset_parameters", lambda: None)()

    def clip():
        if fault == "local_clip":
            nn.utils.clip_grads_with_norm_(
                model.parameters(), 0.1, nn.utils.get_total_norm([p.grad.to_local() for p in model.parameters()])
            )
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        if fault == "one_percent" and world > 1:
            model[0].down.bias.grad.mul_(1.01)

    train(model, batches(rank, world), before_step=clip)


def dtensor_parallel(rank, world, fault=None):
    model, mesh = seeded(), init_device_mesh("cpu", (world,))
    whole = model[1].up.weight.detach().clone()
    for block in model:
        plan = {
            "norm": SequenceParallel(sequence_dim=0),
            "up": ColwiseParallel(input_layouts=Shard(0)),
            "down": RowwiseParallel(output_layouts=Shard(0)),
        }
        parallelize_module(block, mesh, plan)
    if fault == "swapped_shards":
        model[1].up.weight = nn.Parameter(DTensor.from_local(whole.chunk(world)[world - 1 - rank], mesh, [Shard(0)]))
    train(model, batches(rank, world), scale=1 / world)


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, sums_forward, sums_backward):
        ctx.sums = sums_backward
        x = x.clone()
        if sums_forward:
            dist.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        return _Exchange.apply(gradient, ctx.sums, False), None, None


class GatedShard(nn.Module):
    """With fused gate and up weights, a bias of zeros, and a down weight that is stored transposed."""

    def __init__(self, rank, world, fault):
        super().__init__()
        own = lambda whole, place=rank: whole.chunk(world)[0 if fault == "first_shard" else place]  # noqa: E731
        self.fault, self.norm = fault, nn.RMSNorm(8)
        self.gate_up = nn.Linear(1, 1)
        gate, up, down = torch.randn(3, 12, 8) / 3
        self.gate_up.weight = nn.Parameter(torch.cat([own(gate), own(up, -1 - rank if fault == "crossed" else rank)]))
        self.gate_up.bias = nn.Parameter(torch.zeros(24 // world))
        self.down = nn.Parameter(own(down).T.contiguous())

    def forward(self, x):
        gate, up = self.gate_up(_Exchange.apply(self.norm(x), False, self.fault != "no_backward_sum")).chunk(2, -1)
        return x + _Exchange.apply(F.linear(F.silu(gate) * up, self.down), self.fault != "no_sum", False)


def megatron(rank, world, fault=None, dtype="float32"):
    model = seeded(lambda: nn.Sequential(*(GatedShard(rank, world, fault) for _ in range(2))))
    dtype = getattr(torch, dtype)
    train(model.to(dtype), ((x.to(dtype), y) for x, y in batches()))


class OwnDraws(nn.Module):
    """Each rank draws only its own shards."""

    def __init__(self, world):
        super().__init__()
        self.up, self.down = nn.Linear(8, 24 // world), nn.Linear(24 // world, 8, bias=False)

    def forward(self, x):
        return _Exchange.apply(self.down(self.up(_Exchange.apply(x, False, True)).tanh()), True, False)


def own_draws(rank, world, alike=False):
    torch.manual_seed(0 if alike else rank)
    train(nn.Sequential(OwnDraws(world), OwnDraws(world)), batches())


def pipeline(rank, world, copied=False, fault=None):
    """By hand, with each stage's layers numbered from 0."""
    layers = seeded(lambda: [Mlp() for _ in range(4)])
    layers = [copy.deepcopy(layers[0]) for _ in layers] if copied else layers
    own = layers[rank * 4 // world : (rank + 1) * 4 // world]
    stage = nn.Sequential(*(own[:-1] if fault == "lost_layer" and rank == 1 else own))
    optimizer = torch.optim.AdamW(stage.parameters(), lr=1e-2)
    for whole_x, whole_y in batches():
        for x, y in zip(whole_x.chunk(world), whole_y.chunk(world), strict=True):
            if rank > 0:
                dist.recv(x := torch.empty_like(x), rank - 1)
            out = stage(x.requires_grad_(rank > 0))
            if rank == world - 1:
                (F.mse_loss(out, y) / (1 if fault == "unscaled" else world)).backward()
            else:
                dist.send(out.detach(), rank + 1)
                dist.recv(gradient := torch.empty_like(out), rank + 1)
                out.backward(gradient)
            if rank > 0:
                dist.send(x.grad, rank - 1)
        optimizer.step()
        optimizer.zero_grad()


def flat_zero(rank, world, fault=None):
    """In the backward's order, with each parameter padded."""
    model = seeded()
    parameters = list(model.parameters())[::-1]
    sizes = [-(-p.numel() // 36) * 36 for p in parameters]

    def pack(tensors):
        return torch.cat([F.pad(t.flatten(), (0, n - t.numel())) for t, n in zip(tensors, sizes, strict=True)])

    shard = pack([p.detach() for p in parameters]).chunk(world)[rank].clone().requires_grad_()

    def scatter():
        shard.grad = torch.empty_like(shard)
        dist.reduce_scatter_tensor(shard.grad, pack([p.grad for p in parameters]), dist.ReduceOp.AVG)

    def gather():
        dist.all_gather_into_tensor(flat := torch.empty(sum(sizes)), shard.detach())
        for p, part in zip(parameters, flat.split(sizes), strict=True):
            if not (fault == "stale" and rank == 1 and p is model[0].up.bias):
                p.data.copy_(part[: p.numel()].view_as(p))

    train(model, batches(rank, world), torch.optim.AdamW([shard], lr=1e-2), scatter, gather)


def zero_redundancy(rank, world):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(seeded())
    train(model, batches(rank, world), ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=1e-2))


class ReducingAdam(torch.optim.Optimizer):
    def __init__(self, parameters, reduces):
        super().__init__(parameters, {})
        self.reduces = reduces

    @torch.no_grad()
    def step(self):
        for number, p in enumerate(self.param_groups[0]["params"]):
            average([p.grad] if self.reduces or number > 0 else [])
            squares = self.state[p].setdefault("squares", torch.zeros_like(p)).lerp_(p.grad.square(), 0.5)
            p -= 1e-2 * p.grad / (squares.sqrt() + 1e-8)


def reduced_in_step(rank, world, fault=None):
    model = seeded()
    train(model, batches(rank, world), ReducingAdam(model.parameters(), fault is None))


def two_optimisers(rank, world):
    model = DistributedDataParallel(seeded())
    matrices, vectors = ([p for p in model.parameters() if p.dim() == dim] for dim in (2, 1))
    first = torch.optim.SGD(matrices, lr=0.1, momentum=0.9)
    train(model, batches(rank, world), torch.optim.Adam(vectors), first.step)


def with_closure(rank, world, fault=None):
    model = seeded()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches(rank, world):

        def closure(x=x, y=y):
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            average(p.grad for p in model.parameters() if fault is None)

        optimizer.step(closure)


def without_modules(rank, world, fault=None):
    weight, bias = seeded(lambda: torch.randn(8, 8, requires_grad=True)), torch.zeros(8, requires_grad=True)
    optimizer = torch.optim.Adam([weight, bias])
    for x, y in batches(rank, world):
        optimizer.zero_grad()
        F.mse_loss(x @ weight + bias, y).backward()
        average([weight.grad] if fault else [weight.grad, bias.grad])
        optimizer.step()


def attention(rank, world):
    """Its layers start equal, the keys' biases have no gradient, and the first is frozen."""
    layer = seeded(lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    model = nn.Sequential(nn.Unflatten(0, (-1, 3)), nn.TransformerEncoder(layer, 3), nn.Flatten(0, 1))
    model[1].layers[0].requires_grad_(False)
    train(DistributedDataParallel(model), batches(rank, world))


def ill_conditioned(rank, world):
    """Its gradients are small differences of large terms."""
    model = DistributedDataParallel(seeded(lambda: nn.Linear(8, 8)))
    offsets = 3e4 * torch.tensor([1.0, -1.0]).repeat_interleave(12)[:, None].chunk(world)[rank]
    data = ((x, y + offsets) for x, y in batches(rank, world))
    train(model, data, torch.optim.SGD([model.module.bias], lr=0.1))


def with_loader(rank, world, accumulates=False, fault=None):
    data = TensorDataset(*next(batches()))
    loader = iter(DataLoader(data, batch_size=2, sampler=DistributedSampler(data)))
    model = seeded()
    optimizer = torch.optim.AdamW(model.parameters())
    micro_batches = 4 // world if accumulates else 1
    for _ in range(3):
        for _ in range(micro_batches):
            x, y = next(loader)
            (F.mse_loss(model(x), y) / micro_batches).backward()
        average(p.grad for p in model.parameters() if fault is None)
        optimizer.step()
        optimizer.zero_grad()


def unseeded(rank, world, fault=None):
    model = DistributedDataParallel(Mlp())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = ((torch.randn(5, 8), torch.randn(5, 8)) for _ in range(3))
    train(model, data, optimizer, scale=world if fault else 1)
