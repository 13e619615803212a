"""What a callable is written as, and each reason not to write it."""

import contextlib
import cProfile
import gc
import json
import os
import random
import sys
import time

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.nn import functional as F
from torch.overrides import handle_torch_function

import shardsim
from shardsim.torch._private.size_free_formulas import SIZE_FREE_FORMULAS
from shardsim.torch._tensors import dtype_name, results_in
from shardsim.torch._tracing.written_op import write_in_our_ops

aten = torch.ops.aten
MATRIX = ["m", "n"]
WEIGHT = torch.ones(1)


def written(fn, inputs=None):
    return write_in_our_ops(fn, inputs or [MATRIX] * fn.__code__.co_argcount)


def steps_of(fn, inputs=None):
    result = written(fn, inputs)
    assert result.obstacle == ""
    return [(step["op"], step["args"]) for step in json.loads(result.scenario)["ops"]["written"]["steps"]]


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def in_place(x, y):
    with torch.no_grad():
        total = x + y
        total.t().sum()
        total *= y
        return F.relu(total, inplace=True), x.lt_(y)


def logic(x, y):
    mask = x > 0
    mask &= y > 0
    return ~mask | (x < y)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2


LAYERS = torch.nn.Sequential(torch.nn.ReLU6(), torch.nn.Softmax(-1), torch.nn.Dropout().eval(), torch.nn.Flatten(0))

#: By the name of the formula that each one reaches.
FORMULA_CALLS = {
    "alias_copy": lambda x: aten.alias_copy(x),
    "detach_copy": lambda x: aten.detach_copy(x),
    "expand_copy": lambda x: aten.expand_copy(x, [2, -1, -1]),
    "narrow_copy": lambda x: aten.narrow_copy(x, 0, 1, 2),
    "permute_copy": lambda x: aten.permute_copy(x, [1, 0]),
    "select_copy": lambda x: aten.select_copy(x, 1, -1),
    "slice_copy": lambda x: aten.slice_copy(x, 1, 1, 3),
    "split_with_sizes_copy": lambda x: aten.split_with_sizes_copy(x[:3], [1, 2]),
    "squeeze_copy": lambda x: aten.squeeze_copy(x[:1], 0),
    "t_copy": lambda x: aten.t_copy(x),
    "transpose_copy": lambda x: aten.transpose_copy(x, 0, 1),
    "unsqueeze_copy": lambda x: aten.unsqueeze_copy(x, 1),
    "view_copy": lambda x: aten.view_copy(x, [-1]),
    "to": lambda x, y: (x.long(), x.int().to(y), x.to("cpu", copy=True), (x > 0).type_as(y)),
    "expand_as": lambda x, y: (x[0].expand_as(y), (x[0] > 0).expand_as(y), F.normalize(x)),
    "broadcast_tensors": lambda x, y: torch.broadcast_tensors(x[0], y[:, :1]),
    "dropout": lambda x: (F.dropout(x, 0.5, training=False), F.dropout(x, 0.0)),
    "zero": lambda x: x.zero_(),
    "fill": lambda x, y: (x.fill_(y.sum()), y.fill_(3)),
    "copy": lambda x, y: x.copy_(y[0].long()),
    "mv": lambda x, y: torch.mv(x, y[0]),
    "vdot": lambda x, y: torch.vdot(x[0], y[0]),
    "addmv": lambda x, y: torch.addmv(y[:, 0], x, y[0], beta=2, alpha=-3),
    "addr": lambda x, y: (torch.addr(x, y[:, 0], y[0]), torch.addr(x, y[:, 0], y[0], beta=0, alpha=2)),
    "addbmm": lambda x, y: torch.addbmm(x[:, 0], x[:, :, None], y[:, None, :4], alpha=2),
    "norm": lambda x: (aten.norm(x), aten.norm(x, 3, [1], True), aten.norm(x, None, [])),
    "cosine_similarity": lambda x, y: (F.cosine_similarity(x, y, eps=6), F.cosine_similarity(x[:, :1] + 9, y)),
    "_softmax_backward_data": lambda x, y: aten._softmax_backward_data(x, y, 1, x.dtype),
    "var_mean": lambda x: (torch.var_mean(x, False), torch.var_mean(x, 1, True, True), torch.var_mean(x, correction=0)),
    "std_mean": lambda x: torch.std_mean(x, 0, correction=0, keepdim=True),
    "aminmax": lambda x: (x.aminmax(), x.aminmax(dim=0, keepdim=True)),
    "count_nonzero": lambda x: (x.count_nonzero(), x.count_nonzero(0), x.count_nonzero([0, 1])),
    "huber_loss": lambda x, y: (F.huber_loss(x, y, delta=2), F.huber_loss(x, y, reduction="none")),
    "elu": lambda x: (F.elu(x, 2), F.selu(x), aten.elu(x, 2, 3, 0.5)),
    "celu": lambda x: (F.celu(x, 2), F.celu(x, -2)),
    "hardtanh": lambda x: (F.hardtanh(x), F.hardtanh(x, -2, 0.5)),
    "hardshrink": lambda x: F.hardshrink(x, 1),
    "softshrink": lambda x: F.softshrink(x, 1),
    "mish": lambda x: F.mish(x * 10),
    "floor_divide": lambda x, y: (x // 2, x // (y.abs() + 1)),
    "frac": lambda x: x.frac(),
    "sgn": lambda x: x.sgn(),
    "log10": lambda x: (x + 9).log10(),
    "sinh": lambda x: x.sinh(),
    "cosh": lambda x: x.cosh(),
    "tan": lambda x: x.tan(),
    "deg2rad": lambda x: x.deg2rad(),
    "rad2deg": lambda x: x.rad2deg(),
    "hypot": lambda x, y: x.hypot(y),
    "logaddexp": lambda x, y: x.logaddexp(y * 300),
    "heaviside": lambda x, y: x.heaviside(y),
    "logical_xor": lambda x, y: x.logical_xor(y.relu()),
}
OTHER_CALLS = {
    "identity": lambda x: (x, x),
    "module": lambda x: LAYERS(x),
    "autograd function": lambda x: Doubled.apply(x),
    "unpacked chunks": swiglu,
    "in place": in_place,
    "logic": logic,
    "foreach": lambda x, y: torch._foreach_add_([x], [y], alpha=2),
    "indexing": lambda x: (x[1], x[..., -1], x[None, 1:, None, ::2], x[:, :-1], x[...], x[-2:, ..., None]),
    "transposes": lambda x: (x.T, x.mT.contiguous(), x.movedim(0, 1), x.swapaxes(0, 1)),
    "reflected": lambda x: (2 - x, 2 / (x + 9), 2**x, torch.rsub(x, 1, alpha=3)),
    "one-sided clamps": lambda x, y: (x.clamp(max=y), x.clamp_min(y), x.clamp_max(1), x.clip(min=y)),
    "overloads": lambda x, y: (aten.clamp_max(x, y), x.clamp_min_(-y), torch._foreach_lerp([x], [y], [y])),
    "losses": lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y), F.cross_entropy(x, y.argmax(1))),
    "layers": lambda x, y: (F.linear(x, y), F.layer_norm(x, [6], y[0]), F.pad(x, (1, 2)), F.hardswish(x)),
    "a bias with no weight": lambda x, y: F.layer_norm(x, [6], bias=y[0]),
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, y, is_causal=True),
    "narrow": lambda x: (x.narrow(1, 1, 2), x.narrow(0, -2, 2), x.narrow(0, -3, 1)),
    "einsum": lambda x, y: [
        torch.einsum("ij,kj->ki", x, y),
        torch.einsum("ba,ca", x, y),
        torch.einsum("...j,j->...", x[None], y[0]),
        torch.einsum("i...,i...", x, y[:, None]),
        torch.einsum("ij,ij,kj->", x, y, y),
        torch.einsum("ij->ji", x),
    ],
    "outer": lambda x, y: torch.outer(x[0], y[:, 0]),
    "baddbmm": lambda x, y: torch.baddbmm(x[:, 0], x[None], y.T[None], beta=0.5),
    "smooth_l1_loss": lambda x, y: (F.smooth_l1_loss(x, y, beta=3, reduction="sum"), aten.smooth_l1_loss(x, y, 0, 0)),
    "binary_cross_entropy_with_logits": lambda x, y: aten.binary_cross_entropy_with_logits(x, y, y[0], x[1], 0),
    "log_sigmoid": lambda x: F.logsigmoid(x * 300),
    "log2": lambda x: (x + 9).log2(),
    "exp2": lambda x: x.exp2(),
    "isnan": lambda x: x.log().isnan(),
    "bitwise": lambda x, y: (x.long() & 3, ~x.long() ^ y.long(), x.long() << 2),
    "repeats": lambda x: (x.repeat(2, 1), x.repeat_interleave(2, 1), x.cumprod(0)),
    "convolutions": lambda x, y: (F.conv1d(x, y[:, :4, None]), F.max_pool2d(x[None], 2), F.avg_pool2d(x[None], 2)),
    "a softmax of a row that is masked whole": lambda x: aten._safe_softmax((x[:, :1] > 0).to(x).log() + x, 1),
    "fixed facts": lambda x: x.sum(x.ndim - 1).to(x.device, x.dtype) * x.is_floating_point(),
}


def test_every_formula_is_called():
    assert set(FORMULA_CALLS) == set(SIZE_FREE_FORMULAS)


@pytest.mark.parametrize("name", [*FORMULA_CALLS, *OTHER_CALLS])
def test_the_written_op_gives_pytorchs_values_at_another_size(name):
    fn = (FORMULA_CALLS | OTHER_CALLS)[name]
    generator = torch.Generator().manual_seed(0)
    count = fn.__code__.co_argcount
    operands = [torch.randint(-6, 7, (4, 6), generator=generator).double() / 2 for _ in range(count)]
    result = written(fn, [{"shape": MATRIX, "dtype": "float64"}] * count)
    assert result.obstacle == ""

    copies = [one.clone() for one in operands]
    expected = results_in(fn(*copies)) or copies[:1]
    tensors = {
        f"x{index}": {"shape": [4, 6], "dtype": "float64", "data": one.flatten().tolist()}
        for index, one in enumerate(operands)
    }
    steps = [{"op": "written", "in": list(tensors), "out": [f"y{index}" for index in range(len(expected))]}]
    for index, one in enumerate(expected):
        expect = {"shape": list(one.shape), "dtype": dtype_name(one.dtype), "data": one.flatten().tolist()}
        steps.append({"op": "check", "in": f"y{index}", "expect": expect})
    report = shardsim.run({**json.loads(result.scenario), "mesh": {"shape": [1]}, "tensors": tensors, "steps": steps})
    assert report, report


def test_a_slice_that_keeps_all_of_the_example_is_written():
    assert steps_of(lambda x: x[:, :4096]) == [("slice", {"dim": 1, "end": 4096})]


def test_a_composite_op_keeps_its_arguments():
    assert steps_of(lambda x: x.flatten().reshape(-1, 2)) == [("flatten", {}), ("reshape", {"shape": [-1, 2]})]


def write_to_view(x):
    x[0].add_(1)
    return x


def write_under(view):
    def fn(x):
        seen = view(x)
        x.add_(1)
        return seen

    return fn


def assign(x):
    x[0] = 0
    return x


def replace_data(x):
    x.data = x + 1
    return x


def catch(x):
    try:
        return x[:4096] + x
    except RuntimeError:
        return x + 1


SUPPRESSING = contextlib.suppress(RuntimeError)


def suppress(x):
    with SUPPRESSING:
        return x[:4096] + x
    return x + 1


def with_modes_off(x):
    with torch._C.DisableTorchFunction():
        return x + 1 if x.shape[0] > 4096 else x


def hidden(x):
    return x + random.random()


def counting():
    calls = 0

    def fn(x):
        nonlocal calls
        calls += 1
        return x + (calls > 10**9)

    return fn


def logging(seen):
    return lambda x: x + (len(seen.append(1) or seen) > 10**9)


def tally(counts):
    def fn(x):
        counts["calls"] += 1
        return x + (counts["calls"] > 10**9)

    return fn


@torch.library.custom_op("written_test::doubled", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x / x.shape[0], "reads a size (shape), which each rank sees differently"),
        (lambda x: x / x.size(1), "reads a size (size)"),
        (lambda x: x if x.numel() else -x, "reads a size (numel)"),
        (lambda x: x * len(x), "reads a size (__len__)"),
        (lambda x: x * x.stride(0), "reads a size (stride)"),
        (lambda x: x * x.t().is_contiguous(), "reads a size (is_contiguous)"),
        (lambda x: x * x.nbytes, "nbytes"),
        (lambda x: F.local_response_norm(x[None], 2), "reads a size (local_response_norm)"),
        (lambda x: sum(x), "whose number of results depends on a size"),
        (lambda x: x.view_as(x), "aten.view_as.default"),
        (lambda x: x * x.squeeze().ndim, "uses ndim after a squeeze"),
        (lambda x: x.squeeze().exp()[..., 0], "after a squeeze"),
        (lambda x: torch.cat(x.split(4096)), "split, whose number of results depends on a size"),
        (lambda x: x * len(x.chunk(3)), "chunk, whose number of results depends on a size"),
        (lambda x: x * x.max().item(), "reads values in Python (item)"),
        (lambda x: x if x.max() < 1e300 else -x, "reads values in Python (__bool__)"),
        (lambda x: x * float(x.max()), "reads values in Python (__float__)"),
        (lambda x: x * x.tolist()[0][0], "reads values in Python (tolist)"),
        (lambda x: x * x.numpy().max(), "reads values in Python (numpy)"),
        (lambda x: x * ("1e+300" in str(x)), "makes other calls"),
        (lambda x: x * ("1e+300" in f"{x}"), "__format__"),
        (lambda x: x * (x.data_ptr() % 2), "reads values in Python (data_ptr)"),
        (lambda x: x * torch.equal(x, -x), "reads values in Python (equal)"),
        (lambda x: x.add(x, alpha=x.max()), "compiled code"),
        (lambda x: x[x > 0], "indexes with something other than numbers"),
        (lambda x: x[True], "indexes with something other than numbers"),
        (lambda x: x * WEIGHT, "a tensor that does not come from its inputs"),
        (lambda x: WEIGHT, "a tensor that does not come from its inputs"),
        (lambda x: x + torch.ones(1), "calls ones, whose result does not come from its inputs"),
        (lambda x: x + x.new_ones(1), "aten.new_ones.default"),
        (lambda x: torch.empty_like(x), "aten.empty_like.default"),
        (lambda x: x + torch.rand_like(x), "aten.rand_like.default, which is random"),
        (lambda x: F.dropout(x, 1e-12), "aten.dropout.default"),
        (write_to_view, "writes through a view (aten.add_.Tensor)"),
        (assign, "writes through a view"),
        (lambda x: x.t().contiguous().add_(1), "writes through a view"),
        (lambda x: x.double().add_(1), "writes through a view"),
        (write_under(torch.t), "then uses a view of it"),
        (write_under(lambda x: x.t().reshape(-1)), "then uses a view of it"),
        (write_under(lambda x: torch.broadcast_tensors(x, x[0])[0]), "then uses a view of it"),
        (write_under(lambda x: torch.einsum("ij->i", x)), "then uses a view of it"),
        (lambda x: x.addmm_(x, x), "a tensor that the same call reads"),
        (lambda x: x.t_(), "aten.t_.default, whose write cannot be followed"),
        (lambda x: torch.neg(x, out=x), "aten.neg.out, whose write cannot be followed"),
        (replace_data, "data"),
        (lambda x: custom(x), "the custom op written_test.doubled.default"),
        (lambda x: x.lgamma(), "aten.lgamma.default, which cannot be written in shardsim's ops"),
        (lambda x: x.view(torch.int32), "aten.view.dtype"),
        (lambda x: x.diagonal(), "aten.diagonal.default"),
        (lambda x: x.topk(2, sorted=False), "aten.topk.default"),
        (lambda x: x * 1j, "aten.mul.Tensor"),
        (catch, "may catch an exception (in catch)"),
        (suppress, "may catch an exception"),
        (with_modes_off, "compiled code"),
        (lambda x: handle_torch_function(hidden, (x,), x), "hides its body"),
        (lambda x: x + (dist.get_rank() if dist.is_initialized() else 0), "calls torch.distributed."),
        (lambda x: x + int(os.getenv("RANK", "0")), "calls os.getenv"),
        (lambda x: x + (random.random() < 1e-12), "calls Random.random"),
        (lambda x: x + (time.time() < 0), "calls time"),
        (lambda x: x + torch.get_num_threads(), "calls get_num_threads"),
        (counting(), "keeps state between calls (calls)"),
        (logging([]), "keeps state between calls (seen)"),
        (tally({"calls": 0}), "keeps state between calls (counts)"),
        (lambda x: x + (np.random.rand() < 1e-12), "draws random numbers"),
        (lambda x: x + 1 if x.dtype == torch.float32 else x, "makes other calls"),
        (lambda x: x + 1 if type(x) is torch.Tensor else x, "makes other calls"),
        (lambda x: x.select(0, 5000), "could not be run on small examples"),
    ],
)
def test_reasons_not_to_write_a_callable(fn, reason):
    result = written(fn)
    assert result.scenario == ""
    assert reason in result.obstacle


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_a_size_that_only_compiled_code_reads_is_noticed():
    @torch.jit.script
    def scripted(x):
        return x + 1 if x.size(0) > 4096 else x

    result = written(scripted, [MATRIX])
    assert (result.scenario, result.obstacle.startswith("the callable")) == ("", True)


def test_a_tensor_that_the_callable_keeps_stays_usable():
    kept = {}
    assert written(lambda x: kept.update(last=x + 1) or x).scenario == ""
    assert (kept["last"] * 2).sum().item() == 2 * 2 * 6 * 6


def test_tracing_leaves_the_interpreter_as_it_was():
    with cProfile.Profile():
        before = sys.getprofile()
        written(lambda x: x.shape)
        assert (sys.getprofile(), gc.isenabled(), torch.is_inference_mode_enabled()) == (before, True, False)
