"""Imports, randomness and half types, as the launcher sets them up in each process."""

import gc
import os
import random
import sys
import warnings
import weakref

import pytest

torch = pytest.importorskip("torch")

import numpy  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from forked import forked, in_child, on_gloo  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed import tensor as dtensors  # noqa: E402
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard  # noqa: E402
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module  # noqa: E402

from shardsim.torch._launch.preload import begins_by_importing, preload  # noqa: E402
from shardsim.torch._private.in_rank import accumulation  # noqa: E402
from shardsim.torch._private.in_rank.gpus import map_gpus  # noqa: E402
from shardsim.torch._private.in_rank.module_names import name_modules  # noqa: E402
from shardsim.torch._private.in_rank.randomness import draw_dtensors_whole, seed_rank, turn_dropout_off  # noqa: E402
from shardsim.torch._private.in_rank.shared_shapes import share_shapes  # noqa: E402
from shardsim.torch._private.in_rank.widening import watch_half_types, widen_half_types  # noqa: E402


@forked
def test_after_the_preload_training_imports_nothing(tmp_path):
    preload(tmp_path / "missing.py", None)
    assert len(os.listdir("/proc/self/task")) == 1
    before = set(sys.modules)
    model = nn.Linear(2, 2)
    torch.utils.checkpoint.checkpoint(model, torch.ones(2), use_reentrant=False).sum().backward()
    torch.optim.AdamW(model.parameters()).step()
    assert {name for name in set(sys.modules) - before if name.startswith(("torch", "sympy"))} == set()


@pytest.mark.parametrize(
    ("source", "safe"),
    [
        ('"""Trains."""\nimport os, torch.nn\nfrom transformers.models import llama\nos.environ["A"] = "1"', True),
        ('import os\nos.environ["HF_HOME"] = "."\nimport transformers', False),
        ("import unknown_library\nimport transformers", False),
        ("import datasets\nimport transformers", False),
        ("import torch", False),
    ],
)
def test_a_library_is_preloaded_only_if_the_script_cannot_have_prepared_for_it(tmp_path, source, safe):
    (tmp_path / "datasets.py").touch()
    (tmp_path / "train.py").write_text(source)
    assert begins_by_importing("transformers", tmp_path / "train.py") == safe


def test_unseeded_ranks_differ_and_repeat():
    def draws(rank):
        seed_rank(rank)
        return torch.rand(1).item(), random.random(), numpy.random.rand()

    first, again, other = (in_child(lambda rank=rank: draws(rank)) for rank in (0, 0, 1))
    assert first == again
    assert not set(first) & set(other)
    assert first[1] != random.Random(0).random()


@forked
def test_dropout_is_the_identity_and_draws_nothing():
    notes = []
    turn_dropout_off(notes.append)
    x = torch.randn(2, 4, 6)
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 2, 1, 1])
    attention, lstm = nn.MultiheadAttention(6, 2, dropout=0.5), nn.LSTM(6, 6, 2, dropout=0.5)

    def outputs():
        attended = [attention(x, x, x, need_weights=weights)[0] for weights in (True, False)]
        return [*attended, lstm(x)[0], lstm(packed)[0].data]

    attention.eval(), lstm.eval()
    expected = outputs()
    F.dropout(x, 0.0)
    assert notes == []
    attention.train(), lstm.train()
    state = torch.get_rng_state()
    torch.testing.assert_close(outputs(), expected)
    for dropped in (
        nn.Dropout()(x),
        nn.Dropout1d(inplace=True)(x.clone()),
        nn.AlphaDropout()(x),
        torch.dropout(x, 0.5, True),
    ):
        assert torch.equal(dropped, x)
    assert torch.equal(F.scaled_dot_product_attention(x, x, x, None, 0.5), F.scaled_dot_product_attention(x, x, x))
    assert torch.equal(torch.get_rng_state(), state)
    assert notes == ["dropout"]


def initialised(shard):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(6, 7), nn.Linear(7, 5), nn.Linear(5, 3))
    torch.manual_seed(0)
    shard(model)
    model.to_empty(device="cpu")
    for layer in model:
        layer.reset_parameters()
    nn.init.trunc_normal_(model[0].weight, a=-1, b=1)
    nn.init.orthogonal_(model[2].weight)
    model[1].weight.data.normal_()
    with torch.no_grad():
        model[2].bias.bernoulli_(0.5)
    return [*model.parameters(), torch.rand_like(model[0].weight), torch.randint_like(model[1].weight, 9)]


def test_sharded_initialisation_equals_that_of_one_process():
    expected = [each.tolist() for each in (*initialised(lambda model: None), torch.randn(5, 4))]
    alike = []

    def draws(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

        def shard(model):
            parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
            fully_shard(model, mesh=mesh["dp"])

        drawn = [*initialised(shard), dtensors.randn(5, 4, device_mesh=mesh["tp"], placements=[dtensors.Shard(0)])]
        return [each.full_tensor().tolist() for each in drawn], len(alike)

    assert on_gloo(4, draws, lambda rank: draw_dtensors_whole(lambda: alike.append(rank))) == [(expected, 1)] * 4


@pytest.mark.parametrize(("device", "distinct"), [("cuda", 1), ("cpu", 2)])
def test_ranks_with_other_seeds_draw_equal_replicas_only_on_gpus(device, distinct):
    alike = []

    def prepare(rank):
        map_gpus(2, rank, lambda phrase: None)
        seed_rank(rank)
        draw_dtensors_whole(lambda: alike.append(rank))

    def draws(rank):
        mesh = init_device_mesh(device, (2,))
        replica = dtensors.rand(4, device_mesh=mesh).to_local()[0].item()
        dtensors.rand(4, device_mesh=mesh, placements=[dtensors.Shard(0)])
        return replica, torch.rand(1).item(), bool(alike)

    replicas, own, warned = map(set, zip(*on_gloo(2, draws, prepare), strict=True))
    assert (len(replicas), len(own), warned) == (distinct, 2, {device == "cpu"})


def under_autocast():
    with torch.autocast("cpu"):
        return torch.ones(2, 2) @ torch.ones(2, 2)


HALF_USES = {
    "method": lambda: torch.ones(1).bfloat16(),
    "module": lambda: nn.Linear(1, 1).half().weight,
    "to": lambda: torch.ones(1).to(dtype=torch.half),
    "factory": lambda: torch.zeros(1, dtype=getattr(torch, "bfloat" + "16")),
    "autocast": under_autocast,
}


@pytest.mark.parametrize("use", HALF_USES)
def test_a_half_type_is_noticed_and_can_be_widened(use):
    def watch():
        seen = []
        watch_half_types(lambda: seen.append(use))
        torch.ones(1, dtype=torch.float64).to(torch.float32)
        assert seen == []
        assert HALF_USES[use]().element_size() == HALF_USES[use]().element_size() == 2
        assert seen == [use]

    def widen():
        widen_half_types()
        assert HALF_USES[use]().dtype == torch.float32 == torch.bfloat16

    in_child(watch)
    in_child(widen)


@forked
def test_a_file_of_half_types_loads_widened(tmp_path):
    values = torch.randn(3, 4).bfloat16()
    torch.save({"a": values, "b": nn.Parameter(values.half().t())}, tmp_path / "half.pt")
    expected = {"a": values.float(), "b": values.half().t().float()}
    widen_half_types()
    torch.testing.assert_close(torch.load(tmp_path / "half.pt"), expected, rtol=0, atol=0)


def test_widening_reaches_fsdp_and_ddp_hooks():
    def gradients(rank):
        x = torch.full((1, 2), 1.0001)
        sharded = fully_shard(nn.Linear(2, 2), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16))
        replicated = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        replicated.register_comm_hook(None, bf16_compress_hook)
        (sharded(x) + replicated(x)).sum().backward()
        assert torch.equal(sharded.weight.grad.to_local(), x)
        assert torch.equal(replicated.module.weight.grad[:1], x)

    on_gloo(2, gradients, lambda rank: (map_gpus(2, rank, print), widen_half_types()))


@forked
def test_products_of_half_types_are_summed_in_float32_and_others_are_as_before():
    torch.manual_seed(0)
    a, b, bias = torch.randn(2, 5, 300), torch.randn(2, 300, 4), torch.randn(4)

    def products(a, b, bias):
        return [a[0] @ b[0], a @ b, F.linear(a[0], b[0].T, bias), torch.baddbmm(bias, a, b, beta=2, alpha=0.5)]

    halves = [tensor.bfloat16() for tensor in (a, b, bias)]
    wanted = products(a, b, bias) + [one.bfloat16() for one in products(*(half.float() for half in halves))]
    warnings.simplefilter("error")
    accumulation.multiply_halves_in_float32()
    torch.testing.assert_close(products(a, b, bias) + products(*halves), wanted, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="dtype"):
        a[0] @ halves[1][0]


@forked
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.complex64])
def test_precise_norms_keep_their_shapes_dtypes_and_gradients(dtype):
    x = torch.randn(5, 6, dtype=dtype, requires_grad=True)
    wider = torch.promote_types(dtype, torch.float32)

    def norms():
        found = [x.norm(), x.norm(1, 0, True), x.norm(float("inf")), x.norm(dtype=wider), x[0] @ x[1], x[:0].norm()]
        return [*found, *torch._foreach_norm([x.detach()]), torch.autograd.grad(found[0], x)[0]]

    wanted = norms()
    accumulation.take_norms_in_float64()
    torch.testing.assert_close(norms(), wanted)
    with pytest.raises(RuntimeError, match="floating point"):
        torch.linalg.vector_norm(torch.arange(3))


def test_shapes_that_one_process_has_shared_are_those_that_another_would_find(tmp_path):
    def shapes(rank):
        mesh = init_device_mesh("cpu", (1,))
        x, y = (dtensors.ones(*shape, device_mesh=mesh) for shape in ((2, 3), (4, 3)))
        n = x.long()
        results = [x.sum(0), x.sum(1), y.sum(1), x.sum(1, keepdim=True), x.t(), x.t() * 2, n * 2, n * 2.0, *y.split(3)]
        return [(one.shape, one.stride(), one.dtype) for one in results]

    wanted = on_gloo(1, shapes, lambda rank: None)
    assert on_gloo(1, shapes, lambda rank: share_shapes(tmp_path)) == wanted
    files = sorted(tmp_path.iterdir())
    files[0].write_bytes(files[0].read_bytes()[:20])
    assert on_gloo(1, shapes, lambda rank: share_shapes(tmp_path)) == wanted
    assert sorted(tmp_path.iterdir()) == files


def test_the_search_for_modules_keeps_no_other_object_alive():
    model, other = nn.Linear(2, 2), torch.ones(2)
    gone = weakref.ref(other)
    gc.disable()
    try:
        assert name_modules([model], set()) == [("", model)]
        del other
        assert gone() is None
    finally:
        gc.enable()
