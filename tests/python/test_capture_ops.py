"""Each op is captured with its backward, on plain tensors that differ by rank and on DTensors."""

import pytest
import torch
import torch.nn.functional as F
from test_capture import simulated
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from shardsim.torch import CaptureError, capture


def labels(x, count):
    return (x.detach().abs() * 100).long() % count


def written(x, index, values):
    y = x.clone()
    y[index] = values
    return y


def batch_norm(x, w, training):
    mean, variance = w.detach()[0].clone(), w.detach()[1].square() + 1
    return F.batch_norm(x.view(2, 6, 2), mean, variance, w[2], w[3], training), mean, variance


def image(x):
    return x.repeat(3, 3).sin().mul(x.repeat(3, 3).cumsum(1)).view(2, 4, 3, 9)


def grouped(x, w):
    offsets = labels(x[:3, 0], 2).cumsum(0).int() + torch.tensor([1, 1, 9], dtype=torch.int32)
    return torch._grouped_mm(x.repeat(2, 2)[:, :8], w.repeat(6, 2)[:, :8].reshape(3, 8, 8), offsets.clamp(max=8))


def scaled_product(x, w):
    a, b = (one.detach().to(torch.float8_e4m3fn) for one in (x, w))
    return torch._scaled_mm(a, b.t(), torch.tensor(2.0), torch.tensor(0.25), out_dtype=torch.float32)


def row_masked_whole(x, w):
    is_seen = torch.ones(4, 4, dtype=torch.bool).tril(-1)
    fused = F.scaled_dot_product_attention(x[None, None], w[None, None], w[None, None], is_seen)
    return fused, F.scaled_dot_product_attention(x, w, w, is_seen)


#: On two [4, 6] tensors. DTensor has rules for these.
PLACED_CALLS = {
    "narrow": lambda x, w: x.narrow(1, 1, 3),
    "unbind": lambda x, w: x.unbind(1),
    "repeat": lambda x, w: x.repeat(1, 2),
    "repeat_interleave": lambda x, w: x.repeat_interleave(2, 1),
    "index": lambda x, w: x[labels(w[0], 4)],
    "scatter": lambda x, w: x.scatter(1, w.argsort(1), w),
    "argsort": lambda x, w: x.argsort(1, descending=True),
    "histc": lambda x, w: x.detach().histc(5, -2, 2),
    "einsum": lambda x, w: torch.einsum("ik,jk->ij", x, w),
    "baddbmm": lambda x, w: torch.baddbmm(x[:, None, :2], x.view(4, 1, 6), w.view(4, 6, 1).repeat(1, 1, 2), beta=0.5),
    "outer": lambda x, w: torch.outer(x[:, 0], w[0]),
    "logit_loss": lambda x, w: F.binary_cross_entropy_with_logits(x, w.detach().sigmoid()),
    "kl_div": lambda x, w: F.kl_div(x.log_softmax(1), w.softmax(1), reduction="batchmean"),
    "smooth_l1_loss": lambda x, w: F.smooth_l1_loss(x, w, beta=0.7, reduction="sum"),
    "isnan": lambda x, w: (x.detach().sqrt().isnan(), x.detach().log().isfinite()),
    "nan_to_num": lambda x, w: (x + w.detach().log()).nan_to_num(1.5),
    "exp2_log2": lambda x, w: x.exp2().add(1).log2(),
    "log10_sinh": lambda x, w: x.sinh().abs().log10(),
    "bitwise": lambda x, w: ((labels(x, 99) & labels(w, 99)) ^ ~labels(w, 9) | 64, (x > 0) ^ (w > 0)),
    "shifts": lambda x, w: labels(x, 99).bitwise_left_shift(2).bitwise_right_shift(labels(w, 3)),
    "small_integers": lambda x, w: (x * 40).to(torch.int8) * labels(w, 256).to(torch.uint8) + 7,
    "in_place": lambda x, w: (x.abs().add_(1).log2_().clamp_(max=1).clone().exp2_(), labels(x, 99).bitwise_xor_(5)),
    "einsum_diagonal": lambda x, w: torch.einsum("ii->i", x @ w.t()),
    "scaled_mm": scaled_product,
    "float8": lambda x, w: (x * 9).to(torch.float8_e4m3fn).float() * w.to(torch.float8_e5m2).t().t().float(),
}

PLAIN_CALLS = {
    **PLACED_CALLS,
    "mean_loss": lambda x, w: F.smooth_l1_loss(x, w, beta=0.7),
    "shift_operators": lambda x, w: labels(x, 99) << 2 >> labels(w, 3),
    "diagonal": lambda x, w: x.view(2, 3, 4).diagonal(-1, 2, 1),
    "row_masked_whole": row_masked_whole,
    "logsigmoid": lambda x, w: F.logsigmoid(x),
    "float8_result": lambda x, w: x.detach().repeat(2, 2).to(torch.float8_e4m3fn),
    "index_twice": lambda x, w: x.view(2, 3, 4)[:, labels(w[0], 3), labels(w[1], 4)],
    "index_put": lambda x, w: written(x, (slice(None), w[0].argsort()[:2]), w[:, :2]),
    "index_put_mask": lambda x, w: written(x, w > 0, 2.0),
    "index_copy": lambda x, w: x.index_copy(1, w[0].argsort()[:3], w[:, :3]),
    "scatter_number": lambda x, w: x.scatter(1, labels(w[:, :2], 6), 3.0),
    "scatter_reduce": lambda x, w: [x.scatter_reduce(1, labels(w, 6), w, kind) for kind in ("sum", "amax", "mean")],
    "one_hot": lambda x, w: F.one_hot(labels(w, 5), 5),
    "grouped_mm": grouped,
    "cumprod": lambda x, w: x.cumprod(1),
    "logit_loss_weights": lambda x, w: F.binary_cross_entropy_with_logits(x, w.sigmoid(), pos_weight=w[0].detach()),
    "conv1d": lambda x, w: F.conv1d(x.view(1, 4, 6), w.view(4, 2, 3), w[:, 0], 2, 2, 2, 2),
    "conv2d": lambda x, w: F.conv2d(image(x), w.view(2, 2, 2, 3), None, (1, 3), (2, 1), (2, 1), 2),
    "conv_transpose2d": lambda x, w: F.conv_transpose2d(image(x), w.view(4, 1, 2, 3), w[0, :2], 2, 1, 1, 2),
    "max_pool2d": lambda x, w: (F.max_pool2d(image(x), 2), F.max_pool2d(image(x), (2, 3), 2, 1, ceil_mode=True)),
    "avg_pool2d": lambda x, w: (F.avg_pool2d(image(x), 2), F.avg_pool2d(image(x), (2, 3), 2, 1, True, False)),
    "avg_pool2d_divisor": lambda x, w: F.avg_pool2d(image(x), 3, (1, 2), divisor_override=5),
    "group_norm": lambda x, w: F.group_norm(image(x), 2, w[:, 0], w[:, 1]),
    "batch_norm": lambda x, w: batch_norm(x, w, True),
    "batch_norm_eval": lambda x, w: batch_norm(x, w, False),
}

#: Their shapes depend on data.
SIZED_CALLS = {
    "nonzero": lambda x, w: x[torch.where(w > 0)],
    "mask": lambda x, w: x[w > 0],
    "masked_select": lambda x, w: x.masked_select(w[0] > 0),
    "write_by_mask": lambda x, w: written(x, w > 0, w[w > 0]),
    "bincount": lambda x, w: (labels(w, 9).flatten().bincount(), labels(w[0], 3).bincount(x[0].detach(), 4)),
    "repeat_interleave": lambda x, w: x.repeat_interleave(labels(w[0], 3), 1),
}


def with_gradients(call, x, w, own=lambda tensor: tensor):
    results = call(own(x), own(w))
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    losses = [one.sin().sum() for one in results if one.requires_grad]
    if losses:
        sum(losses).backward()
    return results, [one.grad for one in (x, w) if one.grad is not None]


def operands(mesh, rows, placements):
    return [distribute_tensor(torch.randn(rows, 6), mesh, [one]).requires_grad_() for one in placements]


@pytest.mark.parametrize("name", PLACED_CALLS)
def test_an_op_on_dtensors(name):
    with simulated((2,), ("tp",)) as mesh:
        x, w = operands(mesh, 4, [Shard(0), Replicate()])
        report = capture(lambda: with_gradients(PLACED_CALLS[name], x, w)).replay(strict=True)
    assert report, report.text


@pytest.mark.parametrize("name", PLAIN_CALLS)
def test_an_op_on_each_ranks_own_tensors(name):
    with simulated((2,), ("tp",)) as mesh:
        x, w = operands(mesh, 8, [Shard(0), Shard(0)])
        report = capture(lambda: with_gradients(PLAIN_CALLS[name], x, w, lambda one: one.to_local())).replay()
    assert report and report.scenarios[0].checks > 0, report.text


@pytest.mark.parametrize("name", SIZED_CALLS)
def test_an_op_whose_shape_depends_on_data(name):
    with simulated((2,), ("tp",)) as mesh:
        x, w = operands(mesh, 4, [Replicate(), Replicate()])
        report = capture(lambda: with_gradients(SIZED_CALLS[name], x, w, lambda one: one.to_local())).replay()
    assert report and report.scenarios[0].checks > 0, report.text


@pytest.mark.parametrize(
    ("name", "at"), [("mean_loss", "x.grad"), ("shift_operators", "result")], ids=["backward", "shift"]
)
def test_a_fault_of_dtensors_own_is_found(name, at):
    with simulated((2,), ("tp",)) as mesh:
        x, w = operands(mesh, 4, [Shard(0), Replicate()])
        failures = capture(lambda: with_gradients(PLAIN_CALLS[name], x, w)).replay().failures
    assert [(one.kind, one.at) for one in failures[:1]] == [("expectation", at)]


@pytest.mark.parametrize("name", ["conv", "group_norm"])
def test_a_rank_with_an_empty_batch(name):
    layer = {"conv": lambda x, w: F.conv1d(x, w.view(2, 2, 3)), "group_norm": lambda x, w: F.group_norm(x, 2, w[:, 0])}
    with simulated((2,), ("dp",)) as mesh:
        x = distribute_tensor(torch.randn(1, 2, 5), mesh, [Shard(0)]).requires_grad_()
        w = distribute_tensor(torch.randn(2, 6), mesh, [Replicate()])
        own_w = w.to_local().requires_grad_()

        def step():
            layer[name](x.to_local(), own_w).sin().sum().backward()
            return x.grad, own_w.grad

        report = capture(step).replay()
    assert report and report.scenarios[0].checks > 0, report.text


@pytest.mark.parametrize("op", [torch.lgamma, torch.erfinv, torch.atan, torch.i0])
def test_a_decomposition_that_leads_back_to_its_op_is_refused_plainly(op):
    with simulated((2,), ("tp",)) as mesh:
        x = distribute_tensor(torch.rand(4), mesh, [Shard(0)])
        with pytest.raises(CaptureError, match=f"{op.__name__}.* no equivalent .* leads back to it"):
            capture(lambda: op(x.to_local()))


def test_a_mask_of_dropout_is_taken_on_trust():
    with simulated((2,), ("tp",)) as mesh:
        x, w = operands(mesh, 8, [Shard(0), Shard(0)])
        recorded = capture(
            lambda: with_gradients(lambda x, w: F.dropout(x, 0.4) + torch.rand_like(w), x, w, lambda t: t.to_local())
        )
    assert recorded.replay()
    reasons = [failure.message for failure in recorded.replay(strict=True).failures]
    assert any("bernoulli" in one for one in reasons) and any("rand_like" in one for one in reasons)
