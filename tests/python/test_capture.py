import inspect
import json
import os
from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed._local_tensor import LocalTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.experimental import register_sharding
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)

import shardsim
from shardsim.torch import CaptureError, capture, check_rules
from shardsim.torch._private.groups import fake_world

WIDTH, HEAD, VOCABULARY = 16, 4, 24


@torch.library.custom_op("capture_test::centred", mutates_args=())
def centred(x: torch.Tensor) -> torch.Tensor:
    return x - x.mean(-1, keepdim=True)


centred.register_fake(torch.empty_like)
centred.register_autograd(lambda ctx, grad: centred(grad))


@register_sharding(torch.ops.capture_test.centred.default)
def centred_rules(x):
    """The rule for the last dimension is wrong: each rank would take the mean of its own columns."""
    return [([one], [one]) for one in (Replicate(), *map(Shard, range(x.ndim)))]


@contextmanager
def simulated(shape, names):
    size = torch.Size(shape).numel()
    with fake_world(0, size), LocalTensorMode(size):
        torch.manual_seed(0)
        yield init_device_mesh("cpu", shape, mesh_dim_names=names)


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def rotate(x):
    angles = torch.arange(x.shape[2])[:, None] * 0.1 ** torch.arange(HEAD // 2)
    first, second = x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH // 2), linear(WIDTH, WIDTH // 2)
        self.o = linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (part(x).unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
        return self.o(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.gate, self.up, self.down = linear(WIDTH, 24), linear(WIDTH, 24), linear(24, WIDTH)
        self.extra = extra

    def forward(self, x):
        hidden = F.silu(self.gate(x)) * self.up(x)
        if self.extra:
            hidden = self.extra(hidden)
        return self.down(hidden)


class Llama(nn.Module):
    def __init__(self, extra=None):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), linear(WIDTH, VOCABULARY)
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.attention, self.mlp = Attention(), FeedForward(extra)

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.attention(self.norm1(x))
        return self.head(x + self.mlp(self.norm2(x)))


def parallel_llama(mesh, extra=None):
    gather = {"input_layouts": (Shard(1),), "desired_input_layouts": (Replicate(),)}
    scatter = {"output_layouts": Shard(1), "use_local_output": False}
    plan = {
        "embed": RowwiseParallel(input_layouts=Replicate(), **scatter),
        **{name: SequenceParallel() for name in ("norm1", "norm2")},
        **{name: PrepareModuleInput(**gather) for name in ("attention", "mlp")},
        **{f"attention.{name}": ColwiseParallel() for name in "qkv"},
        **{f"mlp.{name}": ColwiseParallel(use_local_output=False) for name in ("gate", "up")},
        **{name: RowwiseParallel(**scatter) for name in ("attention.o", "mlp.down")},
        "head": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
    }
    return parallelize_module(Llama(extra), mesh, plan)


def training_step(model, tokens, labels, context=nullcontext, foreach=True):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach, eps=1e-3)

    def step():
        with context():
            loss = F.cross_entropy(model(tokens).flatten(0, 1), labels)
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach)
        optimizer.step()
        weights = dict(model.named_parameters())
        return {"loss": loss, **weights, **{f"{name}.grad": weight.grad for name, weight in weights.items()}}

    return step


def capture_llama(extra=None, foreach=True):
    tokens, labels = torch.randint(VOCABULARY, (2, 6)), torch.randint(VOCABULARY, (12,))
    with simulated((2,), ("tp",)) as mesh:
        return capture(training_step(parallel_llama(mesh, extra), tokens, labels, loss_parallel, foreach))


@pytest.mark.parametrize("foreach", [True, False])
def test_a_llama_block_replays_with_pytorchs_loss_and_gradients(tmp_path, foreach):
    path = capture_llama(foreach=foreach).save(tmp_path / "llama.json")
    report = shardsim.run(path)
    assert report, report
    assert report.scenarios[0].checks_not_run == 0

    scenario = json.loads(path.read_text())
    assert sum("equals" in step.get("expect", {}) for step in scenario["steps"]) == 23
    assert sum("rule" in step for step in scenario["steps"]) > 200
    # Had any gradient been read from PyTorch and not computed, other tokens would leave it as it is.
    tokens = next(one for one in scenario["tensors"].values() if one["shape"] == [2, 6])
    tokens["data"].reverse()
    path.write_text(json.dumps(scenario))
    wrong = {failure.at for failure in shardsim.run(path).failures}
    assert {"loss", "embed.weight.grad", "attention.k.weight.grad", "norm2.weight.grad", "mlp.up.weight"} <= wrong


def test_a_wrong_registered_rule_is_named_by_line():
    failure = capture_llama(extra=centred).replay().failures[0]
    lines, first = inspect.getsourcelines(FeedForward.forward)
    assert (failure.kind, failure.file) == ("value_mismatch", __file__)
    assert "self.extra(hidden)" in lines[failure.line - first]
    assert [rule.rule for rule in check_rules(centred, [["m", "n"]]).failures] == ["S(1) -> S(1)"]


def test_data_parallel_with_uneven_rows():
    with simulated((2, 2), ("dp", "tp")) as mesh:
        model = distribute_module(nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.GELU(), nn.Linear(7, 3)), mesh)
        x = distribute_tensor(torch.randn(5, 5), mesh, [Shard(0), Replicate()])

        def step():
            loss = model(x).square().sum()
            loss.backward()
            return loss, [weight.grad for weight in model.parameters()]

        report = capture(step).replay()
    assert report, report


def test_a_mixture_of_experts():
    with simulated((2,), ("ep",)) as mesh:
        router = distribute_tensor(torch.randn(8, 4), mesh, [Replicate()]).requires_grad_()
        experts = distribute_tensor(torch.randn(4, 8, 8), mesh, [Shard(0)]).requires_grad_()
        x = distribute_tensor(torch.randn(6, 8), mesh, [Replicate()])

        def step():
            # Each expert takes the three tokens that score highest for it.
            gates, chosen = (x @ router).softmax(-1).t().topk(3)
            results = torch.bmm(x[chosen], experts).relu() * gates.unsqueeze(-1)
            local = torch.zeros(6, 8).index_add(0, chosen.flatten().to_local(), results.full_tensor().flatten(0, 1))
            loss = DTensor.from_local(local, mesh).square().mean()
            loss.backward()
            return loss, router.grad, experts.grad

        report = capture(step).replay()
    assert report, report


def test_an_op_that_cannot_be_expressed_is_named():
    with simulated((2,), ("tp",)) as mesh:
        x = distribute_tensor(torch.randn(4), mesh, [Shard(0)])
        with pytest.raises(CaptureError, match="digamma"):
            capture(x.digamma)


def mlp_step(mesh):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 8))
    parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    x = torch.randn(4, 8)

    def step():
        loss = F.mse_loss(model(x), x)
        loss.backward()
        return loss, [weight.grad for weight in model.parameters()]

    return step


def test_the_bare_fake_group_gives_structure_alone():
    with fake_world(0, 2):
        recorded = capture(mlp_step(init_device_mesh("cpu", (2,))))
    assert not recorded.has_real_values
    report = recorded.replay()
    assert report, report


def capture_on_gloo(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    capture(mlp_step(init_device_mesh("cpu", (2,)))).save(folder / f"{rank}.json")
    dist.destroy_process_group()


def test_a_real_process_group_gives_values(tmp_path):
    torch.multiprocessing.spawn(capture_on_gloo, (tmp_path,), nprocs=2)
    assert '"equals"' in (tmp_path / "0.json").read_text()
    report = shardsim.run(tmp_path)
    assert report, report


def test_tensor_parallel_inside_data_parallel():
    with simulated((2, 2), ("dp", "tp")) as mesh:
        model = parallelize_module(linear(6, 4), mesh["tp"], ColwiseParallel(output_layouts=Replicate()))
        x = distribute_tensor(torch.randn(4, 6), mesh, [Shard(0), Replicate()])

        def step():
            model(x.to_local()).tanh().sum().backward()
            own = model.weight.grad.to_local()
            dist.all_reduce(own, dist.ReduceOp.AVG, mesh.get_group("dp"))
            return own

        report = capture(step).replay()
    assert report, report
