"""A script for GPUs, in a process in which they are mapped to the CPU."""

import copy
import importlib.util
import io
import pickle
import runpy

import pytest

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
import torch.nn.functional as F  # noqa: E402
from forked import forked, on_gloo  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard  # noqa: E402
from torch.distributed.pipelining import PipelineStage  # noqa: E402
from torch.distributed.tensor import Shard, distribute_tensor  # noqa: E402
from torch.distributed.tensor.experimental import context_parallel  # noqa: E402
from torch.distributed.tensor.experimental._attention import context_parallel_unshard  # noqa: E402

from shardsim.torch._private.in_rank.gpus import map_gpus  # noqa: E402


def mapped(rank=1):
    notes = []
    map_gpus(4, rank, notes.append)
    return notes


@forked
def test_a_cpu_script_is_unchanged_and_nothing_is_noted():
    def train():
        torch.manual_seed(0)
        model = nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 2)).to("cpu", torch.float64)
        with torch.device("meta"):
            assert torch.zeros(2).is_meta
        model(torch.randn(3, 5, dtype=torch.float64)).sum().backward()
        torch.optim.AdamW(model.parameters()).step()
        return model[0].weight

    before = train()
    notes = mapped()
    assert torch.equal(train(), before)
    assert notes == []


@forked
def test_every_way_to_name_a_gpu_gives_the_cpu():
    notes = mapped()
    for gpu in ("cuda", "cuda:3", 2, torch.device("cuda", 1), torch.device(1), torch.accelerator.current_accelerator()):
        x = torch.ones(2)
        file = io.BytesIO()
        torch.save(x, file)
        file.seek(0)
        with torch.device(gpu):
            by_default = torch.zeros(2)
        made = [
            by_default,
            x.to(gpu),
            x.to(gpu, torch.float64, non_blocking=True),
            x.to(device=gpu),
            x.cuda(gpu),
            x.new_zeros(2, device=gpu),
            torch.tensor([1], device=gpu),
            torch.rand_like(x, device=gpu),
            torch.randn(2, device=gpu, generator=torch.Generator(gpu)),
            torch.load(file, map_location=torch.device(gpu)),
            nn.Linear(2, 2, device=gpu).weight,
            nn.Linear(2, 2).to(gpu).weight,
            nn.Linear(2, 2).cuda(gpu).weight,
            nn.Linear(2, 2, device="meta").to_empty(device=gpu).weight,
        ]
        assert {each.device.type for each in made} == {"cpu"}
    torch.set_default_device("cuda")
    assert torch.zeros(1).device.type == "cpu"
    assert torch.cuda.LongTensor([1, 2]).dtype == torch.ones(1).type(torch.cuda.LongTensor).dtype == torch.int64
    assert notes == ['"cuda" devices']


@forked
def test_classes_that_are_stood_in_for_still_work_as_classes():
    mapped()

    class Seeded(torch.Generator):
        pass

    device = torch.device(3)
    assert (device.type, device.index) == ("cuda", 3)
    assert isinstance(device, torch.device | None) and not isinstance("cuda", torch.device)
    assert pickle.loads(pickle.dumps(device)) == copy.deepcopy(device) == device
    assert isinstance(Seeded(), torch.Generator) and isinstance(torch.default_generator, torch.Generator)


@forked
def test_gpus_are_mapped_in_a_backward_and_in_a_hook():
    mapped()

    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * torch.full((), 2.0, device="cuda")

    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda grad: grad.cuda() * 3)
    Doubled.apply(x).backward()
    assert x.grad.item() == 6


@forked
def test_the_script_sees_gpus_and_pytorch_does_not():
    notes = mapped()
    assert torch.cuda.is_available() and torch.accelerator.is_available() and dist.is_nccl_available()
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 4
    assert torch._utils._get_available_device_type() is None
    assert torch.cuda.current_device() == 1
    with torch.cuda.device("cuda:2"):
        assert torch.accelerator.current_device_index() == 2
    assert torch.cuda.current_device() == 1
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_stats(0)["active_bytes.all.peak"] == 0
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1] > 0
    assert notes == ["the GPU count", '"cuda" devices', "memory statistics", "GPU properties"]


@forked
def test_streams_events_pinning_and_profiling_do_no_harm():
    notes = mapped()
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.Event(), torch.cuda.Stream()
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with (
        torch.profiler.profile(activities=activities) as profile,
        torch.cuda.stream(stream),
        torch.cuda.nvtx.range("a"),
    ):
        start.record()
        x = torch.ones(2, pin_memory=True).pin_memory().cuda(non_blocking=True) + 1
        x.record_stream(stream)
        end.record()
    torch.cuda.current_stream().wait_stream(stream)
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0 and x.tolist() == [2, 2]
    assert "aten::add" in {event.name for event in profile.events()}
    assert {"streams and events", "pinned memory", "GPU profiling", "synchronize"} <= set(notes)


@forked
def test_a_gpus_seed_reaches_only_what_is_drawn_once_a_gpu_is_in_use():
    mapped()
    first = [torch.rand(3, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1)]
    torch.manual_seed(0)
    torch.cuda.manual_seed(1)
    assert torch.equal(torch.rand(3), first[0])
    assert torch.equal(torch.rand(3, device="cuda"), first[1])
    state = torch.cuda.get_rng_state()
    drawn = torch.rand(3, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(3, device="cuda"), drawn)


@forked
def test_autocast_and_the_scaler_really_work():
    notes = mapped()
    model = nn.Linear(2, 1).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)
    scaler = torch.amp.GradScaler("cuda", init_scale=8)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert torch.is_autocast_enabled() and model(torch.ones(2)).dtype == torch.bfloat16
    with pytest.warns(FutureWarning), torch.cuda.amp.autocast():
        loss = model(torch.ones(2))
    assert loss.dtype == torch.float16
    scaler.scale(loss).backward()
    assert model.bias.grad.item() == 8
    scaler.step(optimizer)
    assert model.bias.grad.item() == 1
    assert {"autocast", "GradScaler"} <= set(notes)


@forked
def test_what_is_compiled_runs_eagerly():
    notes = mapped()
    calls = []
    function = torch.compile(fullgraph=True, mode="max-autotune")(lambda x: calls.append(print) or x + 1)
    assert notes == []
    assert function(torch.ones(1)).item() == 2 and len(calls) == 1
    layer = nn.Linear(2, 2)
    compiled = torch.compile(layer)
    assert compiled._orig_mod is layer and torch.equal(compiled(torch.ones(2)), layer(torch.ones(2)))
    assert notes == ["torch.compile"]


@forked
def test_flex_attention_has_a_backward():
    mapped()
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    inputs = [torch.randn(2, heads, 12, 4, requires_grad=True) for heads in (4, 2, 2)]
    slopes, positions = torch.randn(4, requires_grad=True), torch.arange(12)
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 12, 12, device="cuda", BLOCK_SIZE=4)
    found = torch.compile(flex_attention)(*inputs, lambda s, b, h, q, k: s + slopes[h] * k, mask, enable_gqa=True)
    bias = (slopes[:, None, None] * positions).where(positions[:, None] >= positions, -torch.inf)
    expected = F.scaled_dot_product_attention(*inputs, bias, enable_gqa=True)
    grads = [torch.autograd.grad(each.square().sum(), [*inputs, slopes]) for each in (found, expected)]
    torch.testing.assert_close((found, grads[0]), (expected, grads[1]), rtol=1e-4, atol=1e-4)


KERNELS = """
import triton
import triton.language as tl
from flash_attn import flash_attn_func

try:
    import flash_attn.ops
    FAST = True
except ImportError:
    FAST = False

@triton.autotune(configs=[triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def add_one(x, n, BLOCK: tl.constexpr):
    tl.store(x, 1)

def launch(x):
    assert x.is_cuda, "not on a GPU"
    add_one[(triton.cdiv(len(x), 64),)](x, len(x))
"""


@forked
def test_a_kernel_for_gpus_only_is_named_when_it_is_reached(tmp_path):
    installed = importlib.util.find_spec("triton") is not None
    mapped()
    (tmp_path / "kernels.py").write_text(KERNELS)
    kernels = runpy.run_path(str(tmp_path / "kernels.py"))
    assert not kernels["FAST"]
    assert (importlib.util.find_spec("triton") is not None) == installed
    x = torch.ones(2, 2, device="cuda")
    assert not x.is_cuda
    for name, call in {
        "the Triton kernel add_one": lambda: kernels["launch"](x),
        "flash_attn.flash_attn_func": lambda: kernels["flash_attn_func"](x, x, x),
        "CUDA graph": torch.cuda.CUDAGraph,
        "aten::_cslt_compress": lambda: torch._cslt_compress(x),
    }.items():
        with pytest.raises(NotImplementedError, match=f"{name}.* exists only for GPUs"):
            call()


def test_the_data_parallel_wrappers_take_gpus():
    def gradients(rank):
        def model():
            torch.manual_seed(0)
            return nn.Linear(2, 2, bias=False).to(rank)

        dist.barrier(device_ids=[rank])
        assert dist.get_world_size(dist.new_group([0, 1], device_id=torch.device("cuda", rank))) == 2
        assert PipelineStage(model(), rank, 2, torch.device("cuda", rank)).device.type == "cpu"
        found = []
        for wrapped in (
            nn.parallel.DistributedDataParallel(model(), device_ids=[rank], output_device=rank),
            fully_shard(model(), mesh=init_device_mesh("cuda", (2,))),
            FullyShardedDataParallel(model(), device_id=torch.cuda.current_device(), sync_module_states=True),
        ):
            wrapped(torch.full((1, 2), rank + 1.0, device=rank)).sum().backward()
            grad = next(wrapped.parameters()).grad
            found += getattr(grad, "_local_tensor", grad).unique().tolist()
        return found

    assert on_gloo(2, gradients, mapped) == [[1.5] * 3] * 2


def test_sync_batch_norm_equals_batch_norm_of_the_whole_batch():
    def check(rank):
        torch.manual_seed(0)
        x, weights = torch.randn(5, 3, 4, requires_grad=True), torch.randn(5, 3, 4)
        whole = nn.BatchNorm1d(3)
        nn.init.normal_(whole.weight)
        nn.init.normal_(whole.bias)
        synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
        wrapped = nn.parallel.DistributedDataParallel(synced.cuda(), device_ids=[rank])
        rows = slice(0, 2) if rank == 0 else slice(2, 5)
        part = x.detach()[rows].requires_grad_()
        expected, output = whole(x), wrapped(part)
        (expected * weights).sum().backward()
        (output * weights[rows]).sum().backward()
        torch.testing.assert_close((output, part.grad), (expected[rows], x.grad[rows]))
        torch.testing.assert_close(synced.state_dict(), whole.state_dict())
        torch.testing.assert_close([2 * p.grad for p in synced.parameters()], [p.grad for p in whole.parameters()])

    on_gloo(2, check, mapped)


def test_attention_runs_on_sharded_heads_and_in_a_ring():
    def check(rank):
        torch.manual_seed(0)
        mesh = init_device_mesh("cuda", (2,))
        inputs = [torch.randn(2, 8, heads, 4).transpose(1, 2).requires_grad_() for heads in (4, 2, 2)]
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.CUDNN_ATTENTION):
            expected = F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
        expected_grads = torch.autograd.grad(expected.square().sum(), inputs)

        heads = [distribute_tensor(each.detach(), mesh, [Shard(1)]).requires_grad_() for each in inputs]
        for how in ({"is_causal": True}, {"attn_mask": torch.ones(8, 8, dtype=torch.bool).tril()}):
            output = F.scaled_dot_product_attention(*heads, **how, enable_gqa=True)
            found = [each.full_tensor() for each in (output, *torch.autograd.grad(output.square().sum(), heads))]
            torch.testing.assert_close(found, [expected, *expected_grads])

        parts = [each.detach().clone() for each in inputs]
        with context_parallel(mesh, buffers=parts, buffer_seq_dims=[2] * 3, no_restore_buffers=set(parts)):
            output = F.scaled_dot_product_attention(
                *(each.requires_grad_() for each in parts), is_causal=True, enable_gqa=True
            )
            grads = torch.autograd.grad(output.square().sum(), parts)
        found = context_parallel_unshard(mesh, [output, *grads], [2] * 4)
        torch.testing.assert_close(found, [expected, *expected_grads])

    on_gloo(2, check, mapped)
