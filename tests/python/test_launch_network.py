"""Every call of torch.distributed gives real numbers in a launched rank."""

import copy
import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.checkpoint as dcp
from jobs import launch
from releases import is_before, skip_before
from torch import nn
from torch.distributed import destroy_process_group, init_process_group, split_group
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from shardsim.torch._private.in_rank import process_group

Op = dist.ReduceOp
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.int64, torch.uint64]
FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32, torch.float64]


def reduced(values, op=Op.SUM, dtype=None, group=None):
    tensor = torch.tensor(values, dtype=dtype)
    dist.all_reduce(tensor, op, group)
    return tensor.tolist()


def test_reductions():
    def program(rank):
        mine = [[7, -2], [5, 3], [6, -9]][rank]
        ops = (Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX, Op.AVG, Op.BAND, Op.BOR, Op.BXOR)
        halves = [reduced([rank + 0.5], op) for op in (Op.AVG, dist._make_nccl_premul_sum(2.0))]
        flags = [reduced([rank == 0, True, False], op) for op in (Op.SUM, Op.PRODUCT)]
        return [reduced(mine, op) for op in ops], halves, flags

    integers = [[18, -8], [210, 54], [5, -9], [7, 3], [6, -2], [4, 2], [7, -1], [4, 10]]
    assert launch(program, 3).values == [(integers, [[1.5], [9.0]], [[True, True, False], [False, True, False]])] * 3


def test_every_dtype_is_summed_and_moved_bit_for_bit():
    def bits(rank):
        return torch.arange(256, dtype=torch.uint8).roll(rank).repeat_interleave(2)

    def program(rank):
        kept = {}
        for dtype in [*INTEGERS, *FLOATS, torch.complex64, torch.complex128]:
            gathered = [torch.empty_like(bits(0).view(dtype)) for _ in range(2)]
            dist.all_gather(gathered, bits(rank).view(dtype))
            is_exact = all(torch.equal(part.view(torch.uint8), bits(other)) for other, part in enumerate(gathered))
            kept[str(dtype)] = (is_exact, reduced([rank + 1], dtype=dtype))
        return kept, reduced([200], dtype=torch.uint8), reduced([2**63 * rank + 1], Op.MAX, torch.uint64)

    for kept, wrapped, largest in launch(program).values:
        assert kept == dict.fromkeys(kept, (True, [3]))
        assert (wrapped, largest) == ([144], [2**63 + 1])


def test_a_sum_is_taken_in_the_order_of_the_ranks():
    assert launch(lambda rank: reduced([[1e8, 1.0, -1e8][rank]]), 3).values == [[0.0]] * 3


def test_rooted_list_and_uneven_forms():
    def program(rank):
        own, found = torch.tensor([rank + 1.0]), {}
        dist.broadcast(sent := own.clone(), 1)
        dist.reduce(total := own.clone(), 2)
        dist.gather(own, parts := [torch.zeros(1) for _ in range(3)] if rank == 0 else None, 0)
        dist.scatter(dealt := torch.zeros(1), list(torch.tensor([[4.0], [5.0], [6.0]])) if rank == 1 else None, 1)
        dist.all_gather(uneven := [torch.zeros(size) for size in range(3)], own.repeat(rank))
        dist.reduce_scatter(share := torch.zeros(rank), [own.repeat(size) for size in range(3)])
        dist.all_to_all(swapped := [torch.zeros(1) for _ in range(3)], [own * 10 + other for other in range(3)])
        dist.all_to_all_single(routed := torch.zeros(3 * rank), own.repeat(3), [rank] * 3, [0, 1, 2])
        dist.monitored_barrier(dist.new_group(backend="gloo") if is_before(2, 14) else None)
        found.update(sent=sent, total=total, dealt=dealt, share=share, routed=routed)
        found.update(uneven=torch.cat(uneven), swapped=torch.cat(swapped), parts=torch.cat(parts or [own]))
        return {name: tensor.tolist() for name, tensor in found.items()}

    for rank, found in enumerate(launch(program, 3).values):
        assert found == {
            "sent": [2],
            "total": [[1], [2], [6]][rank],
            "parts": [1, 2, 3] if rank == 0 else [rank + 1],
            "dealt": [4 + rank],
            "uneven": [2, 3, 3],
            "share": [6] * rank,
            "swapped": [10 + rank, 20 + rank, 30 + rank],
            "routed": [1] * rank + [2] * rank + [3] * rank,
        }


def test_objects():
    def program(rank):
        dist.all_gather_object(everyone := [None, None], {"rank": "x" * 300 * rank})
        dist.broadcast_object_list(sent := [rank, str(rank)], 1)
        dist.scatter_object_list(dealt := [None], ["a", "bc"], 0)
        dist.gather_object(rank, gathered := [None, None] if rank == 0 else None)
        letter = [("from", rank)]
        dist.send_object_list(letter, 1) if rank == 0 else dist.recv_object_list(letter, 0)
        return everyone, sent, dealt, gathered, letter

    common = ([{"rank": ""}, {"rank": "x" * 300}], [1, "1"])
    assert launch(program).values == [(*common, ["a"], [0, 1], [("from", 0)]), (*common, ["bc"], None, [("from", 0)])]


def test_functional_and_coalesced_forms():
    def program(rank):
        own, world = torch.tensor([1.0, 2.0]) + 10 * rank, dist.group.WORLD
        found = [
            funcol.all_reduce(own, "avg", world),
            funcol.all_gather_tensor(own, 0, world),
            funcol.reduce_scatter_tensor(own, "sum", 0, world),
            funcol.all_to_all_single(own, None, None, world),
            funcol.broadcast(own, 1, world),
            *funcol.all_reduce_coalesced([own, own[:1]], "max", world),
            *funcol.all_gather_into_tensor_coalesced([own[:1], own[1:]], world),
            *funcol.reduce_scatter_tensor_coalesced([own, -own], "sum", [0, 0], world),
        ]
        with dist._coalescing_manager(device=torch.device("cpu")):
            for tensor in (pair := [own.clone(), -own]):
                dist.all_reduce(tensor)
        dist.all_reduce(twice := funcol.all_reduce(own, "sum", world))
        return [tensor.tolist() for tensor in (*found, *pair, twice)]

    for rank, found in enumerate(launch(program).values):
        share = 12 + 2 * rank
        assert found[:5] == [[6, 7], [1, 2, 11, 12], [share], [1 + rank, 11 + rank], [11, 12]]
        assert found[5:] == [[11, 12], [11], [1, 11], [2, 12], [share], [-share], [12, 14], [-12, -14], [24, 28]]


def test_strided_sparse_and_differentiable_tensors():
    def program(rank):
        grid, weight = torch.arange(6.0).view(2, 3), nn.Parameter(torch.ones(2))
        loss = weight.square().sum()
        dist.all_reduce(grid[:, 1])
        dist.all_reduce(weight)
        loss.backward()
        dist.all_reduce(sparse := torch.eye(3)[rank].to_sparse())
        return grid.tolist(), weight.tolist(), sparse.to_dense().tolist()

    assert launch(program).values == [([[0, 2, 2], [3, 8, 5]], [2, 2], [1, 1, 0])] * 2


def test_a_ring_of_batched_messages():
    def program(rank):
        ahead, behind, received = (rank + 1) % 3, (rank - 1) % 3, torch.zeros(1)
        ops = [dist.P2POp(dist.irecv, received, behind), dist.P2POp(dist.isend, torch.tensor([rank * 1.0]), ahead)]
        for work in dist.batch_isend_irecv(ops) * 2:
            work.wait()
        return received.item()

    run = launch(program, 3)
    assert (run.values, run.outcome.calls) == ([2, 0, 1], 3)


def test_a_receive_from_any_source_takes_the_lowest_sender():
    def program(rank):
        if rank > 0:
            return dist.send(torch.tensor([10 * rank]), 0)
        return [(dist.recv(received := torch.tensor([0])), received.item()) for _ in range(3)]

    assert launch(program, 4).values[0] == [(1, 10), (2, 20), (3, 30)]


def test_gloo_pairs_messages_by_their_tags():
    def program(rank):
        tensors = {tag: torch.tensor([tag * (1 - rank)]) for tag in (1, 2)}
        post, tags = (dist.isend, (1, 2)) if rank == 0 else (dist.irecv, (2, 1))
        for work in [post(tensors[tag], 1 - rank, tag=tag) for tag in tags]:
            work.wait()
        return [tensor.item() for tensor in tensors.values()]

    assert launch(program, transport="gloo").values == [[1, 2]] * 2
    assert "disagree in tag" in launch(program).only("collective_mismatch").message


def test_groups():
    def program(rank):
        make_pair = functools.cache(
            lambda: dist.new_group([rank // 2 * 2, rank // 2 * 2 + 1], use_local_synchronization=True)
        )
        if is_before(2, 14):
            # There, the members of such a group find each other only if they are in equally many groups.
            make_pair()
        odd = dist.new_group([1, 3], backend="gloo")
        pair = make_pair()
        split = split_group(split_ranks=[[3, 0], [1, 2]])
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        sums = [reduced([rank], group=group)[0] for group in (pair, split, mesh.get_group("dp"))]
        return sums, dist.get_rank(split), (reduced([rank], group=odd), dist.get_backend(odd)) if rank % 2 else None

    run = launch(program, 4)
    odd = ([4], "gloo")
    assert run.values == [([1, 3, 2], 1, None), ([1, 3, 4], 0, odd), ([5, 3, 2], 1, None), ([5, 3, 4], 0, odd)]
    assert run.outcome.groups == [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3], [3, 0]]


def test_any_backend_and_rendezvous_may_be_named_again_and_again():
    def program(rank):
        found = []
        for backend in ("nccl", "gloo", "mpi", "cpu:gloo,cuda:nccl"):
            init_process_group(backend, "tcp://localhost:1234", rank=rank, world_size=2)
            found.append((dist.get_backend() == backend, reduced([rank + 1], group=dist.new_group([0, 1]))))
            destroy_process_group()
        init_process_group()
        process_group.allow_second_init()
        init_process_group("nccl")
        return found, reduced([1])

    assert launch(program, backend=None).values == [([(True, [3])] * 4, [2])] * 2


def test_the_store_is_shared():
    def program(rank):
        store = dist.TCPStore("localhost", 1234, 2, rank == 0)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        prefixed = dist.PrefixStore("run", store)
        prefixed.set(f"from {rank}", f"hello {rank}")
        store.add("arrived", 1)
        while store.add("arrived", 0) < 2 or not prefixed.check([f"from {1 - rank}"]):
            pass
        first = store.compare_set("leader", "", "someone")
        return prefixed.get(f"from {1 - rank}"), first, store.check(["absent"])

    assert launch(program, backend=None).values == [(b"hello 1", b"someone", False), (b"hello 0", b"someone", False)]


def test_a_checkpoint_is_saved_in_the_background_while_training_goes_on(tmp_path):
    def program(rank):
        mesh = init_device_mesh("cpu", (2,))
        state = {"weight": distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])}
        saving = dcp.async_save(state, checkpoint_id=tmp_path)
        sums = [reduced([step]) for step in range(20)]
        saving.result()
        state["weight"].zero_()
        dcp.load(state, checkpoint_id=tmp_path)
        return sums[-1], state["weight"].full_tensor().tolist()

    assert launch(program, backend="cpu:gloo,cuda:nccl").values == [([38], [0, 1, 2, 3])] * 2


def test_a_compiled_function_makes_calls():
    def doubled(tensor):
        dist.all_reduce(tensor := tensor + 1, async_op=True).wait()
        return tensor * 2

    assert launch(lambda rank: torch.compile(doubled, backend="eager")(torch.ones(1)).item()).values == [8, 8]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3), [1, 1], [1, 2]), "do not cut a length of 3"),
        (lambda: dist.all_gather_into_tensor(torch.ones(2).double(), torch.ones(1)), "not float32 and float64"),
        (lambda: dist.all_reduce(torch.ones(1), Op.BOR), "cannot reduce float32 by bitwise_or"),
        (lambda: dist.send(torch.ones(1), 2), "names rank 2 of a group of 2"),
        (lambda: (destroy_process_group(), init_process_group("nccl", rank=0, world_size=3)), "rank 0 of 3"),
    ],
)
def test_a_call_that_a_backend_would_refuse_raises(call, words):
    failure = launch(lambda rank: call()).failures[0]
    assert (failure.kind, failure.line) == ("rank_error", call.__code__.co_firstlineno)
    assert words in failure.message


def own_hook(state, bucket):
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return future.then(lambda done: done.value()[0] / dist.get_world_size())


def with_ddp(model, hook=None, state=None, **options):
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1e-4, **options)
    if hook:
        wrapped.register_comm_hook(state, hook)
    return wrapped


def with_fsdp_and_tp(model):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return fully_shard(model, mesh=mesh["dp"])


def with_hsdp(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards")))


STYLES = {
    "ddp": with_ddp,
    "unused parameters": functools.partial(with_ddp, find_unused_parameters=True, gradient_as_bucket_view=True),
    "static graph": functools.partial(with_ddp, hook=own_hook, static_graph=True),
    "own hook": functools.partial(with_ddp, hook=own_hook),
    "built-in hook": functools.partial(with_ddp, hook=default_hooks.allreduce_hook),
    "chained futures": lambda model: with_ddp(
        model, powerSGD_hook.powerSGD_hook, powerSGD_hook.PowerSGDState(None, 8, 2)
    ),
    "zero": with_ddp,
    "hsdp": with_hsdp,
    "fsdp and tp": with_fsdp_and_tp,
}


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4)), torch.randn(8, 4)


def trained(model, batch, optimizer=torch.optim.SGD):
    optimizer = optimizer(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return [getattr(weight, "full_tensor", weight.detach)().tolist() for weight in model.parameters()]


@pytest.mark.parametrize("style", STYLES)
def test_training_equals_one_process(style):
    if style == "fsdp and tp":
        skip_before(2, 10, because="full_tensor gathers an uneven strided shard wrongly, on gloo too")

    def program(rank):
        model, batch = small_model()
        own = batch.chunk(2)[rank // 2] if style == "fsdp and tp" else batch.chunk(4)[rank]
        zero = functools.partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.SGD)
        return trained(STYLES[style](model), own, zero if style == "zero" else torch.optim.SGD)

    expected = trained(*small_model())
    for weights in launch(program, 4).values:
        torch.testing.assert_close(weights, expected, atol=1e-6, rtol=0)


def test_ranks_with_uneven_inputs_join():
    def program(rank):
        model, batch = small_model()
        wrapped = with_ddp(model, own_hook)
        with wrapped.join():
            for _ in range(rank + 1):
                wrapped(batch).sum().backward()
                model[0].bias.data += 1
        return model[0].bias.tolist()

    torch.testing.assert_close(launch(program).values, [(small_model()[0][0].bias + 2).tolist()] * 2)


def test_a_pipeline_has_the_gradients_of_one_process():
    model, batch = small_model()
    whole = copy.deepcopy(model)
    nn.functional.mse_loss(whole(batch), batch).backward()

    def program(rank):
        stage = PipelineStage([model[:2], model[2:]][rank], rank, 2, torch.device("cpu"))
        schedule = ScheduleGPipe(stage, 2, nn.functional.mse_loss)
        schedule.step(batch) if rank == 0 else schedule.step(target=batch)
        return model[2 * rank].weight.grad.tolist()

    expected = [whole[0].weight.grad.tolist(), whole[2].weight.grad.tolist()]
    torch.testing.assert_close(launch(program).values, expected, atol=1e-6, rtol=0)
