"""Hangs, mismatched calls and races in launched ranks."""

import time

import pytest
import torch
import torch.distributed as dist
from jobs import launch, line_of
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.flop_counter import FlopCounterMode

from shardsim.torch._private.in_rank import link, races


def test_a_blocking_send_waits_for_its_receive():
    def program(rank):
        dist.send(torch.ones(2), 1 - rank)
        dist.recv(torch.ones(2), 1 - rank)

    failure = launch(program).only("deadlock")
    assert (failure.at, failure.file, failure.line) == ("send", __file__, line_of(program, "dist.send"))
    assert "cycle: 0 -> 1 -> 0" in failure.message
    assert f"to rank 0 (at test_launch_hangs.py:{failure.line}" in failure.message


def test_unbatched_messages_hang_only_on_nccl():
    def program(rank):
        if rank < 2:
            for work in [dist.irecv(torch.ones(2), 1 - rank), dist.isend(torch.ones(2), 1 - rank)]:
                work.wait()
        dist.barrier()

    message = launch(program, 3).only("deadlock").message
    assert "0 -> 1 -> 0" in message
    assert "in one batch" in message
    assert launch(program, 3, transport="gloo").values == [None] * 3


def test_a_hang_names_the_module_and_the_callers_of_a_helper():
    def total(mesh):
        dist.all_reduce(torch.ones(1), group=mesh.get_group("tp"))

    def program(rank):
        link.observer.place = lambda: "blocks.0"
        mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
        if rank == 1:
            total(mesh)

    failure = launch(program).only("deadlock")
    assert failure.at == "blocks.0"
    assert failure.message.startswith("rank 0 has finished, and others still wait for it")
    assert f":{line_of(total, 'all_reduce')}, from test_launch_hangs.py:{line_of(program, 'total(')}" in failure.message


def test_the_report_does_not_depend_on_which_rank_is_slow():
    def failures(slow):
        def program(rank):
            pairs = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
            time.sleep(0.1 * (rank // 2 == slow))
            dist.all_reduce(torch.ones(rank + 1), group=pairs[rank // 2])

        return launch(program, 4).only("collective_mismatch").message

    first, second = (failures(slow) for slow in range(2))
    assert first == second
    assert "rank 1: all_reduce (sum) over ranks 0-1 (group 1) of float32 [2]" in first


@pytest.mark.parametrize(
    ("call", "difference"),
    [
        (lambda rank: dist.all_reduce(torch.ones([(2, 3), (3, 2)][rank])), "shape"),
        (lambda rank: dist.all_reduce(torch.ones(1), [dist.ReduceOp.SUM, dist.ReduceOp.AVG][rank]), "reduction"),
        (lambda rank: dist.broadcast(torch.ones(1), rank), "arguments"),
        (lambda rank: dist.barrier() if rank else dist.all_reduce(torch.ones(1)), "kind"),
        (lambda rank: dist.recv(torch.ones(1).double(), 0) if rank else dist.send(torch.ones(1), 1), "dtype"),
        (lambda rank: dist.all_to_all_single(torch.ones(3), torch.ones(3), [1, 2], [1, 2]), "split sizes"),
    ],
)
def test_mismatched_calls(call, difference):
    assert f"disagree in {difference}" in launch(call).only("collective_mismatch").message


@pytest.mark.parametrize("shapes", [[(), (1,)], [(6,), (2, 3)], [(2, 1, 3), (1, 2, 3)], [(1,) * 12, (1,)]])
def test_buffers_of_the_same_memory_agree(shapes):
    def program(rank):
        dist.all_reduce(tensor := torch.ones(shapes[rank]))
        return tensor.mean().item()

    assert launch(program).values == [2, 2]


def test_a_group_that_only_its_members_make():
    def program(rank):
        dist.barrier(dist.new_group([rank]))
        dist.barrier(dist.new_group([rank % 2, rank % 2 + 2]))

    assert "members of group 2" in launch(program, 4).only("collective_mismatch").message


def test_waiting_for_a_stopped_rank_is_no_deadlock():
    def program(rank):
        tensor = torch.ones(1)
        if rank == 0:
            dist.isend(tensor * 5, 1)
            link.stop()
        if rank == 1:
            dist.recv(tensor, 0)
            link.send_record(tensor.item())
        dist.recv(tensor, rank - 1)

    assert launch(program, 3).values == [5]


def test_a_cycle_beside_a_stopped_rank_is_one():
    def program(rank):
        if rank == 0:
            link.stop()
        dist.barrier() if rank == 1 else dist.recv(torch.ones(1), 1)

    assert "1 -> 2 -> 1" in launch(program, 3).only("deadlock").message


@pytest.mark.parametrize(
    ("wait", "words"),
    [
        (lambda: dist.TCPStore("localhost", 1234).get("never"), "the store's key 'never'"),
        (lambda: dist.recv(torch.ones(1)), "a message from any rank"),
    ],
)
def test_waiting_for_what_nobody_gives(wait, words):
    failure = launch(lambda rank: dist.barrier() if rank else wait()).only("deadlock")
    assert f"rank 0 waits for {words}" in failure.message
    assert failure.line == wait.__code__.co_firstlineno


def test_polling_ends_with_the_call_or_as_a_deadlock():
    def program(rank, takers):
        time.sleep(0.1 * rank)
        if rank in takers:
            work = dist.all_reduce(tensor := torch.ones(1), async_op=True)
            while not work.is_completed():
                pass
            return tensor.item()

    assert launch(lambda rank: program(rank, (0, 1))).values == [2, 2]
    assert "rank 1 has finished" in launch(lambda rank: program(rank, (0,)), timeout=1).only("deadlock").message


@pytest.mark.parametrize("read", [torch.sum, lambda tensor: tensor[1:].tolist(), lambda tensor: dist.isend(tensor, 0)])
def test_a_read_before_the_wait(read):
    def program(rank):
        work = dist.all_reduce(torch.ones(2), async_op=True)
        gradient = torch.ones(2)
        dist.all_reduce(gradient, async_op=True)
        work.wait()
        read(gradient)

    message = launch(program).only("collective_mismatch").message
    assert " is read on ranks 0-1 before the wait for its all_reduce" in message
    assert f"(at test_launch_hangs.py:{line_of(program, 'all_reduce(gradient')}" in message
    assert f"test_launch_hangs.py:{line_of(program, 'read(gradient')}" in message


def test_a_write_that_no_op_shows_is_found_at_the_wait():
    def program(rank):
        sent = torch.ones(2)
        array = sent.numpy()
        work = dist.isend(sent, 1) if rank == 0 else dist.irecv(torch.ones(2), 0)
        array[0] = 7
        work.wait()

    assert "is written on rank 0 before the wait for its isend" in launch(program).only("collective_mismatch").message


def test_a_call_that_a_gradient_hook_makes_is_watched_after_the_backward():
    def program(rank, waits):
        weight, works = torch.ones(2, requires_grad=True), []
        weight.register_post_accumulate_grad_hook(lambda own: works.append(dist.all_reduce(own.grad, async_op=True)))
        weight.sum().backward()
        if waits:
            works[0].wait()
        return weight.grad.sum().item()

    assert launch(lambda rank: program(rank, True)).values == [4, 4]
    assert launch(lambda rank: program(rank, False)).only("collective_mismatch").line == line_of(program, "return")


def test_uses_that_are_no_race():
    def program(rank):
        whole, share = torch.ones(4), torch.zeros(1)
        works = [dist.reduce_scatter_tensor(share, whole[:2], async_op=True)]
        works.append(dist.all_gather_into_tensor(whole[:2], share, async_op=True))
        with FlopCounterMode(display=False):
            works.append(dist.all_reduce(torch.ones(1), async_op=True))
            whole[2:] = torch.ones(2, 2) @ whole[2:]
        with races.unwatched():
            early = whole.tolist()
        with torch.inference_mode():
            for work in works:
                work.wait()
        return early, (whole + torch.zeros(4)).tolist()

    assert launch(program).values == [([1, 1, 2, 2], [2, 2, 2, 2])] * 2


def test_a_future_is_completed_when_it_is_waited_for():
    def program(rank):
        futures = [dist.all_reduce(torch.ones(1) * size, async_op=True).get_future() for size in (1, 2)]
        doubled = [future.then(lambda done: done.value()[0].item() * 2) for future in futures]
        return torch.futures.wait_all(doubled)

    assert launch(program).values == [[4, 8]] * 2
