"""check_order on each kind of call: with its data, its split sizes, its group and its wait."""

import os
import threading

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import shardsim
from shardsim.torch import check_order


def kinds(step, world_size=2, **options):
    return [failure.kind for failure in check_order(step, world_size, **options).failures]


@pytest.mark.parametrize("options", [{}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}])
def test_ddp_trains_unless_a_rank_takes_a_step_more(options):
    def train(steps):
        model = DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), **options)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(steps):
            with model.no_sync():
                model(torch.randn(4, 3)).sum().backward()
            model(torch.randn(4, 3)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    assert kinds(lambda: train(3), transport="nccl") == []
    assert kinds(lambda rank: train(3 + rank)) == ["deadlock"]


def test_ddp_joins_uneven_inputs():
    def train(rank):
        model = DistributedDataParallel(nn.Linear(2, 2))
        with Join([model]):
            for _ in range(2 + rank):
                model(torch.ones(1, 2)).sum().backward()

    assert kinds(train, 3) == []


def test_objects_arrive():
    seen = {}

    def step(rank):
        gathered, told, dealt, passed = [None] * 3, [{"steps": 2} if rank == 2 else None], [None], [None]
        dist.all_gather_object(gathered, "x" * rank)
        dist.broadcast_object_list(told, src=2)
        dist.scatter_object_list(dealt, ["a", "bb", "ccc"] if rank == 1 else None, src=1)
        dist.gather_object(rank, [None] * 3 if rank == 0 else None)
        if rank == 2:
            dist.send_object_list([(1, 2)], 0)
        if rank == 0:
            dist.recv_object_list(passed, 2)
        for _ in range(told[0]["steps"]):
            dist.barrier()
        seen[rank] = (gathered, dealt[0], passed[0])

    threads = threading.active_count()
    assert kinds(step, 3, transport="nccl") == []
    assert seen[0] == (["", "x", "xx"], "a", (1, 2))
    assert seen[2] == (["", "x", "xx"], "ccc", None)
    assert threading.active_count() == threads
    assert not dist.is_initialized()


def test_an_uneven_gather_needs_the_right_sizes():
    def step(rank, sizes):
        dist.all_gather([torch.empty(size, 2) for size in sizes], torch.ones(rank + 1, 2))

    assert kinds(lambda rank: step(rank, [1, 2, 3]), 3) == []
    (failure,) = check_order(lambda rank: step(rank, [1, 2, 3] if rank else [1, 3, 2]), 3).failures
    assert "rank 1 sends 4 element(s) to rank 0, which expects 6" in failure.message


@pytest.mark.parametrize("exchanges_counts", [True, False])
def test_tokens_are_routed_by_counts_that_the_ranks_exchange(exchanges_counts):
    def step(rank):
        for layer in range(3):
            sent = torch.tensor([rank + layer, 1, 2 * rank])
            received = sent.clone()
            if exchanges_counts:
                dist.all_to_all_single(received, sent)
            tokens = torch.ones(int(sent.sum()), 4)
            functional.all_to_all_single(tokens, received.tolist(), sent.tolist(), dist.group.WORLD).sum()

    assert kinds(step, 3) == ([] if exchanges_counts else ["collective_mismatch"])


def test_a_branch_on_a_reduced_value_is_followed():
    def step(rank, op):
        has_data = torch.tensor(float(rank == 0))
        dist.all_reduce(has_data, op)
        if has_data > rank / 2:
            dist.barrier()

    assert kinds(lambda rank: step(rank, dist.ReduceOp.MAX)) == []
    assert kinds(lambda rank: step(rank, dist.ReduceOp.AVG)) == ["deadlock"]


def test_each_collective_moves_its_data():
    def step(rank):
        own = torch.tensor([1.0, 2.0]) + 10 * rank
        whole, part, parts = torch.empty(4), torch.empty(1), [torch.empty(2), torch.empty(2)]
        getattr(dist, "all_gather_single", dist.all_gather_into_tensor)(whole, own)
        assert whole.tolist() == [1, 2, 11, 12]
        getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)(part, own)
        assert part.item() == 12 + 2 * rank
        dist.all_to_all([one[:1] for one in parts], list(own.chunk(2)))
        assert [one[0] for one in parts] == [1 + rank, 11 + rank]
        dist.gather(own, parts if rank else None, dst=1)
        dist.scatter(own, parts[::-1] if rank else None, src=1)
        assert own[0] == 11 - 10 * rank
        dist.reduce(own, 0, dist.ReduceOp.PRODUCT)
        assert own[0] == (1 if rank else 11)
        dist.all_reduce(own, dist._make_nccl_premul_sum(0.5))
        assert own[0] == 6
        mesh = init_device_mesh("cpu", (2,))
        assert distribute_tensor(torch.arange(5.0), mesh, [Shard(0)]).sum().full_tensor() == 10

    assert kinds(step) == []


def with_options(tensor, op):
    options = dist.AllreduceOptions()
    options.reduceOp = op
    dist.group.WORLD.allreduce([tensor], options).wait()


@pytest.mark.parametrize(
    "reduce",
    [
        dist.all_reduce,
        with_options,
        lambda tensor, op: dist.all_reduce(tensor, dist.ReduceOp(op)),
        lambda tensor, op: dist.group.WORLD.allreduce(tensor, op=op).wait(),
        lambda tensor, op: dist.reduce_scatter(tensor, [tensor.clone()] * 2, op),
        lambda tensor, op: dist.reduce_scatter_tensor(tensor, tensor.repeat(2), op),
        lambda tensor, op: tensor.copy_(functional.all_reduce(tensor, op.name.lower(), dist.group.WORLD)),
    ],
)
def test_the_reduction_is_seen_however_it_is_asked_for(reduce):
    def step(rank):
        for op, expected in ((dist.ReduceOp.MAX, 6), (dist.ReduceOp.BXOR, 5), (dist.ReduceOp.SUM, 9)):
            reduce(own := torch.tensor([3 + 3 * rank]), op)
            assert own.item() == expected

    assert kinds(step) == []
    ops = (dist.ReduceOp.MAX, dist.ReduceOp.SUM)
    assert kinds(lambda rank: reduce(torch.ones(1), ops[rank])) == ["collective_mismatch"]


def test_each_rank_flattens_its_own_mesh():
    def step():
        mesh = init_device_mesh("cpu", (2, 2, 2), mesh_dim_names=("a", "b", "c"))
        flat = mesh["a", "b"]._flatten("ab")
        assert flat.get_local_rank() == dist.get_rank() // 2
        dist.all_reduce(torch.ones(1), group=mesh["ab"].get_group())

    assert kinds(step, 8) == []


OWN_RANK = None


def test_each_rank_keeps_its_own_module_variables_and_draws():
    def step(rank):
        global OWN_RANK
        OWN_RANK = os.environ["SHARDSIM_TEST_RANK"] = str(rank)
        torch.manual_seed(0)
        dist.all_gather_object([None, None], rank)
        draws = [None, None]
        dist.all_gather_object(draws, torch.rand(()).item())
        assert OWN_RANK == os.environ["SHARDSIM_TEST_RANK"] == str(rank)
        assert draws[0] == draws[1]

    assert kinds(step) == []
    del os.environ["SHARDSIM_TEST_RANK"]


def test_an_error_of_a_rank_is_raised():
    def step(rank):
        dist.all_gather_object([None, None], rank)
        if rank == 1:
            raise KeyError("of the program")
        dist.all_gather_object([None, None], rank)

    with pytest.raises(KeyError, match="of the program"):
        check_order(step, 2)
    assert not dist.is_initialized()
    with pytest.raises(shardsim.InputError, match="transport"):
        check_order(step, 2, transport="mpi")


def plain(peer):
    for request in [dist.irecv(torch.ones(2), peer), dist.isend(torch.ones(2), peer)]:
        request.wait()


def batched(peer):
    calls = [dist.P2POp(op, torch.ones(2), peer) for op in (dist.irecv, dist.isend)]
    for request in dist.batch_isend_irecv(calls):
        request.wait()


def plain_functional(peer):
    ops, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    for handle in [ops.irecv(torch.ones(2), peer, 0, name), ops.isend(torch.ones(2), peer, 0, name)]:
        ops.wait_tensor(handle)


def batched_functional(peer):
    ops, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    buffers = [torch.ones(2), torch.full([2], float(peer))]
    for handle in ops.batch_p2p_ops(["irecv", "isend"], [peer, peer], [0, 0], buffers, name):
        ops.wait_tensor(handle)
    assert buffers[0][0] == 1 - peer


@pytest.mark.parametrize("exchange", [plain, batched, plain_functional, batched_functional])
def test_both_ranks_may_receive_first_only_in_a_batch(exchange):
    if exchange in (plain_functional, batched_functional) and not hasattr(torch.ops._c10d_functional, "batch_p2p_ops"):
        pytest.skip("this PyTorch has no functional messages")

    def step(rank):
        exchange(1 - rank)

    hangs = exchange in (plain, plain_functional)
    assert kinds(step, transport="nccl") == ["deadlock"] * hangs
    assert not check_order(step, 2, transport="gloo").warnings
    report = check_order(step, 2)
    assert report
    assert ("warning may_hang_on_nccl" in str(report)) == hangs


def test_a_pipeline_schedule_ends_on_nccl():
    def step(rank):
        given, made = torch.ones(2, 4, requires_grad=rank > 0), torch.ones(2, 4, requires_grad=True)
        stage = PipelineStage(nn.Linear(4, 4), rank, 3, torch.device("cpu"), given, made)
        schedule = Schedule1F1B(stage, 4, nn.MSELoss())
        schedule.step(*[torch.ones(8, 4)][: rank == 0], target=torch.ones(8, 4) if rank == 2 else None)

    assert kinds(step, 3, transport="nccl") == []


def test_groups_of_the_same_ranks_are_different_groups():
    def step(rank, waits_first):
        groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
        request = dist.all_reduce(torch.ones(2), group=groups[rank], async_op=True)
        if waits_first:
            request.wait()
        dist.all_reduce(torch.ones(2), group=groups[1 - rank])
        request.wait()

    assert kinds(lambda rank: step(rank, False), transport="nccl") == []
    (failure,) = check_order(lambda rank: step(rank, True), 2).failures
    assert "have the same members, but are different groups" in failure.message


@pytest.mark.parametrize(
    ("use", "is_race"),
    [
        (lambda grid: grid.sum(), True),
        (lambda grid: grid[1].tolist(), True),
        (lambda grid: grid[0, 0].zero_(), True),
        (lambda grid: torch.ones(2).add_(grid.t()[0]), True),
        (lambda grid: grid[:, 1].mul_(2), False),
        (lambda grid: torch.zeros_like(grid.view(-1)), False),
    ],
)
def test_a_buffer_is_not_used_before_its_wait(use, is_race):
    def step():
        grid = torch.ones(2, 2)
        request = dist.all_reduce(grid[:, 0], async_op=True)
        use(grid)
        request.wait()
        use(grid)

    assert kinds(step) == ["collective_mismatch"] * is_race


def test_a_buffer_that_is_being_sent_may_be_read_but_not_written():
    def step(rank, writes):
        activations = torch.ones(2)
        request = dist.isend(activations, 1) if rank == 0 else dist.irecv(torch.ones(2), 0)
        activations.neg_() if writes else activations.neg()
        request.wait()

    assert kinds(lambda rank: step(rank, False)) == []
    (failure,) = check_order(lambda rank: step(rank, True), 2).failures
    assert (failure.at, failure.line) == ("activations", step.__code__.co_firstlineno + 3)
    assert "written on rank 0 before the wait for its isend" in failure.message


def test_a_functional_result_waits_for_itself_unless_it_is_unwrapped():
    assert kinds(lambda: functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD) + 1) == []
    raw = torch.ops._c10d_functional.all_reduce
    assert kinds(lambda: raw(torch.ones(2), "sum", dist.group.WORLD.group_name) + 1) == ["collective_mismatch"]
