"""One training step of Llama blocks with FSDP2 and tensor parallel, in PyTorch and as a scenario."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.testing._internal.distributed.fake_pg import FakeStore


@dataclass(frozen=True)
class Sizes:
    """By default, the proportions of Llama 3 8B on a sequence of 8,192."""

    dp: int = 4
    tp: int = 2
    layers: int = 1
    batch: int = 1
    length: int = 256
    width: int = 128
    hidden: int = 448
    heads: int = 8
    kv_heads: int = 2
    dtype: str = "bfloat16"

    @property
    def head(self):
        return self.width // self.heads


class Attention(nn.Module):
    def __init__(self, sizes, dtype):
        super().__init__()
        self.head = sizes.head
        self.wq, self.wo = (nn.Linear(sizes.width, sizes.width, bias=False, dtype=dtype) for _ in range(2))
        self.wk, self.wv = (
            nn.Linear(sizes.width, sizes.kv_heads * sizes.head, bias=False, dtype=dtype) for _ in range(2)
        )

    def forward(self, x, cos, sin):
        q, k, v = (w(x).unflatten(-1, (-1, self.head)).transpose(1, 2) for w in (self.wq, self.wk, self.wv))
        q, k = (torch.addcmul(t * cos, t.roll(self.head // 2, 3), sin) for t in (q, k))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.wo(y.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, sizes, dtype):
        super().__init__()
        self.gate, self.up = (nn.Linear(sizes.width, sizes.hidden, bias=False, dtype=dtype) for _ in range(2))
        self.down = nn.Linear(sizes.hidden, sizes.width, bias=False, dtype=dtype)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, sizes, dtype):
        super().__init__()
        self.norm1, self.norm2 = (nn.RMSNorm(sizes.width, eps=1e-5, dtype=dtype) for _ in range(2))
        self.attention, self.mlp = Attention(sizes, dtype), FeedForward(sizes, dtype)

    def forward(self, h, cos, sin):
        h = h + self.attention(self.norm1(h), cos, sin)
        return h + self.mlp(self.norm2(h))


class Model(nn.Module):
    def __init__(self, sizes, dtype):
        super().__init__()
        self.blocks = nn.ModuleList(Block(sizes, dtype) for _ in range(sizes.layers))

    def forward(self, h, cos, sin):
        for block in self.blocks:
            h = block(h, cos, sin)
        return h


def tensor_parallel_plan():
    def gathering(others):
        return PrepareModuleInput(
            input_layouts=(Shard(1), *[None] * others), desired_input_layouts=(Replicate(), *[None] * others)
        )

    return {
        **{name: SequenceParallel() for name in ("norm1", "norm2")},
        "attention": gathering(2),
        "mlp": gathering(0),
        **{name: ColwiseParallel() for name in ("attention.wq", "attention.wk", "attention.wv", "mlp.gate", "mlp.up")},
        **{name: RowwiseParallel(output_layouts=Shard(1)) for name in ("attention.wo", "mlp.down")},
    }


def tracked_peak(sizes, recompute):
    """PyTorch's own count at the peak of the second step, by its kinds of memory. The group moves no data."""
    dist.init_process_group("fake", rank=0, world_size=sizes.dp * sizes.tp, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (sizes.dp, sizes.tp), mesh_dim_names=("dp", "tp"))
        dp, tp = mesh["dp"], mesh["tp"]
        dtype = getattr(torch, sizes.dtype)
        model = Model(sizes, dtype)
        for number, block in enumerate(model.blocks):
            parallelize_module(block, tp, tensor_parallel_plan())
            model.blocks[number] = checkpoint_wrapper(block) if recompute else block
            fully_shard(model.blocks[number], mesh=dp)
        fully_shard(model, mesh=dp)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
        x = torch.randn(sizes.batch, sizes.length // sizes.tp, sizes.width, dtype=dtype)
        inputs = (x, *(torch.randn(sizes.length, sizes.head, dtype=dtype) for _ in range(2)))
        tracker = FSDPMemTracker(model, optimizer)
        tracker.track_inputs(inputs)
        with tracker:
            for _ in range(2):
                tracker.reset_mod_stats()
                model(*inputs).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
        peak = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]
        return {getattr(kind, "value", kind): count for kind, count in peak.items()}
    finally:
        dist.destroy_process_group()


def scenario(sizes, recompute):
    """The same step. The update is Adam's without its corrections, which take no memory."""
    columns, rows = [f"_S(0, {sizes.tp})", "S(0)"], ["S(0)", "S(1)"]
    keys = sizes.kv_heads * sizes.head
    weights = {
        **{name: ([sizes.width], ["S(0)", "R"]) for name in ("norm1", "norm2")},
        "wq": ([sizes.width, sizes.width], columns),
        **{name: ([keys, sizes.width], columns) for name in ("wk", "wv")},
        "wo": ([sizes.width, sizes.width], rows),
        **{name: ([sizes.hidden, sizes.width], columns) for name in ("gate", "up")},
        "down": ([sizes.width, sizes.hidden], rows),
    }
    tensors = {
        "input": {"shape": [sizes.dp * sizes.batch, sizes.length, sizes.width], "placements": rows},
        **{name: {"shape": [sizes.length, sizes.head]} for name in ("cos", "sin")},
    }
    for name, (shape, placements) in weights.items():
        layered = {"shape": shape, "placements": placements, "repeat": sizes.layers}
        tensors |= {name + "_{i}": {**layered, "requires_grad": True}, name + "_m{i}": layered, name + "_v{i}": layered}

    def step(op, operands, out=None, **args):
        return {"op": op, "in": operands.split(), "args": args, **({"out": out.split()} if out else {})}

    def normed(weight):
        return [
            step("rms_norm", f"h {weight}", "x", normalized_shape=[sizes.width], eps=1e-5),
            step("redistribute", "x", "x", placements=["S(0)", "R"]),
        ]

    def added(weight):
        return [
            step("linear", f"y {weight}", "y"),
            step("redistribute", "y", "y", placements=rows),
            step("add", "h y", "h"),
        ]

    block = normed("norm1")
    for name in "qkv":
        block += [
            step("linear", f"x w{name}", name),
            step("view", name, name, size=[sizes.dp * sizes.batch, sizes.length, -1, sizes.head]),
            step("transpose", name, name, dim0=1, dim1=2),
        ]
    for name in "qk":
        block += [
            step("mul", f"{name} cos", "scaled"),
            step("roll", name, "turned", shifts=[sizes.head // 2], dims=[3]),
            step("addcmul", "scaled turned sin", name),
        ]
    block += [
        step("scaled_dot_product_attention", "q k v", "y", is_causal=True, enable_gqa=True),
        step("transpose", "y", "y", dim0=1, dim1=2),
        step("flatten", "y", "y", start_dim=2),
        *added("wo"),
        *normed("norm2"),
        step("linear", "x gate", "y"),
        step("silu", "y", "y"),
        step("linear", "x up", "u"),
        step("mul", "y u", "y"),
        *added("down"),
    ]
    layer = [
        step("unshard", " ".join(name + "_{i}" for name in weights), " ".join(weights), mesh_dim="dp"),
        {"recompute": recompute, "steps": block},
        step("reshard", " ".join(weights)),
    ]
    update = []
    for name in weights:
        w, m, v = name + "_{i}", name + "_m{i}", name + "_v{i}"
        update += [
            step("lerp", f"{m} {w}.grad", m, weight=0.1),
            step("addcmul", f"{v} {w}.grad {w}.grad", v, value=0.001),
            step("sqrt", v, "root"),
            step("addcdiv", f"{w} {m} root", w, value=-0.001),
        ]
    return {
        "mesh": {"shape": [sizes.dp, sizes.tp], "names": ["dp", "tp"]},
        "shapes_only": True,
        "tensors": {name: {**tensor, "dtype": sizes.dtype} for name, tensor in tensors.items()},
        "steps": [
            step("detach", "input", "h"),
            {"repeat": sizes.layers, "steps": layer},
            step("sum", "h", "loss"),
            step("backward", "loss"),
            {"repeat": sizes.layers, "steps": update},
        ],
    }
