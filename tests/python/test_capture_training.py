"""Captures of experts, other meshes, process groups of one's own, orders of cuts and fused optimisers."""

import copy
import json

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.nn.functional as F
from test_capture import simulated
from torch import nn
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry
from torch.distributed.tensor._redistribute import redistribute_local_tensor

from shardsim.torch import CaptureError, capture
from shardsim.torch._private.groups import fake_world

WIDTH, HIDDEN, EXPERTS, CHOSEN = 8, 16, 4, 2


def passes(step, strict=True):
    report = capture(step).replay(strict=strict)
    assert report and report.scenarios[0].checks > 0, report.text


def by_loop(x, chosen, gates, up, down):
    result = torch.zeros_like(x)
    is_chosen = F.one_hot(chosen, EXPERTS).permute(2, 1, 0)
    for expert in is_chosen.sum((1, 2)).nonzero():
        place, token = torch.where(is_chosen[expert[0]])
        gate, value = F.linear(x[token], up[expert[0]]).chunk(2, -1)
        result.index_add_(0, token, F.linear(F.silu(gate) * value, down[expert[0]]) * gates[token, place, None])
    return result


def by_grouped_mm(x, chosen, gates, up, down):
    experts, order = chosen.flatten().sort()
    ends = experts.float().histc(EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)
    gate, value = torch._grouped_mm(x[order // CHOSEN], up.transpose(1, 2), ends).chunk(2, -1)
    results = torch._grouped_mm(F.silu(gate) * value, down.transpose(1, 2), ends) * gates.flatten()[order, None]
    return results[order.argsort()].view(-1, CHOSEN, WIDTH).sum(1)


@pytest.mark.parametrize("experts", [by_loop, by_grouped_mm])
@pytest.mark.parametrize("placement", [Partial(), Replicate()])
def test_a_mixtral_layer_whose_experts_are_tensor_parallel(experts, placement):
    with simulated((2,), ("tp",)) as mesh:
        x, router, up, down = (
            distribute_tensor(torch.randn(shape) / 2, mesh, [one]).requires_grad_()
            for shape, one in [
                ((6, WIDTH), Replicate()),
                ((EXPERTS, WIDTH), Replicate()),
                ((EXPERTS, 2 * HIDDEN, WIDTH), Shard(1)),
                ((EXPERTS, WIDTH, HIDDEN), Shard(2)),
            ]
        )

        def step():
            gates, chosen = F.linear(x, router).softmax(-1).topk(CHOSEN)
            gates = gates / gates.sum(-1, keepdim=True)
            own_x, own_gates = (one.to_local(grad_placements=[Partial()]) for one in (x, gates))
            own = experts(own_x, chosen.to_local(), own_gates, up.to_local(), down.to_local())
            mixed = DTensor.from_local(own, mesh, [placement])
            loss = (x + mixed).square().mean()
            loss.backward()
            return loss, [one.grad for one in (x, router, up, down)]

        failures = capture(step).replay().failures
    assert [one.kind for one in failures[:1]] == ([] if placement.is_partial() else ["replica_mismatch"])


def test_unflattened_and_flattened_meshes():
    with simulated((2, 4), ("dp", "tp")) as mesh:
        experts = mesh._unflatten("tp", (2, 2), ("ep", "etp"))
        meshes = [experts, experts["dp", "etp"], experts["ep"], experts["dp"], experts["dp", "ep"]._flatten("rows")]
        tensors = [distribute_tensor(torch.randn(8, 6), one, [Shard(0)] * one.ndim).requires_grad_() for one in meshes]

        def step():
            losses = [(x.t() @ x).tanh().sum() for x in tensors]
            for loss in losses:
                loss.backward()
            return losses, [x.grad for x in tensors]

        passes(step)

        def over_a_new_dimension():
            own = tensors[0].detach().to_local().clone()
            dist.all_reduce(own, group=experts.get_group("ep"))
            return DTensor.from_local(own, experts, [Shard(0), Replicate(), Shard(0)])

        passes(over_a_new_dimension)


def collectives(mesh, group, source):
    x = distribute_tensor(torch.arange(48.0).view(16, 3).sin(), mesh, [Shard(0)])

    def step():
        own = x.to_local()
        total, sent, gathered, part = own.clone(), own.clone(), torch.empty(2, 4, 3), torch.empty(2, 3)
        listed, swapped = [torch.empty(4, 3), torch.empty(4, 3)], torch.empty(4, 3)
        dist.all_reduce(total, group=group)
        dist.broadcast(sent, source, group=group)
        dist.all_gather_into_tensor(gathered.view(8, 3), own, group=group)
        dist.all_gather(listed, own, group=group)
        dist.reduce_scatter_tensor(part, own, group=group)
        dist.all_to_all_single(swapped, own, group=group)
        everywhere = own.clone()
        dist.broadcast(everywhere, 3)
        copies = DTensor.from_local(everywhere, mesh), DTensor.from_local(own.clone(), mesh, run_check=True)
        return total, sent, gathered, listed, part, swapped, copies, funcol.all_reduce(own, "max", group) * 1

    return step


@pytest.mark.parametrize("ranks", [[0, 1], [0, 2]])
def test_collectives_over_a_new_group(ranks):
    with simulated((4,), ("all",)) as mesh:
        passes(collectives(mesh, dist.new_group(ranks), ranks[1]))


def test_a_sum_over_a_new_group_is_no_replica():
    with simulated((4,), ("all",)) as mesh:
        x, pair = distribute_tensor(torch.randn(4), mesh, [Shard(0)]), dist.new_group([0, 1])

        def step():
            total = x.to_local().clone()
            dist.all_reduce(total, group=pair)
            return DTensor.from_local(total, mesh)

        assert capture(step).replay().failures[0].kind == "replica_mismatch"


def test_a_group_with_no_parallel_ones_needs_real_processes():
    with fake_world(0, 4):
        own, three = torch.ones(2), dist.new_group([0, 1, 2])
        with pytest.raises(CaptureError, match=r"ranks \[0, 1, 2\].*real process group"):
            capture(lambda: dist.all_reduce(own, group=three))


def test_the_bare_fake_group_needs_a_mesh_with_its_own_rank():
    with fake_world(0, 4):
        ours, theirs = (
            distribute_tensor(torch.ones(4), DeviceMesh("cpu", one), [Shard(0)]) for one in ([0, 2], [1, 2])
        )
        passes(lambda: ours.exp().sum())
        with pytest.raises(CaptureError, match="leaves out"):
            capture(theirs.exp)


def test_the_bare_fake_group_takes_a_size_from_data_on_trust():
    with fake_world(0, 2):
        x = distribute_tensor(torch.randn(6), DeviceMesh("cpu", [0, 1]), [Replicate()])
        report = capture(lambda: (x.to_local().nonzero(), x + 1)).replay()
    assert any("size that nonzero found" in one.message for one in report.warnings), report.text


def test_a_broadcast_along_the_outer_dimension_of_a_mesh_that_the_step_slices():
    with simulated((2, 2), ("dp", "tp")) as mesh:
        whole = torch.randn(4, 3)
        x = distribute_tensor(whole, mesh, [Shard(0), Shard(0)])

        def step():
            own = x.to_local().clone()
            dist.broadcast(own, group_src=1, group=mesh["dp"].get_group())
            sent = funcol.broadcast(x.to_local(), 1, mesh["dp"])
            return [DTensor.from_local(one, mesh, [Replicate(), Shard(0)]).full_tensor() for one in (own, sent)]

        recorded = capture(step)
        assert all(torch.equal(one, whole[2:]) for one in recorded.result)
    report = recorded.replay(strict=True)
    assert report, report.text


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda own: dist.reduce(own, 0), "reduce_.*launcher"),
        (lambda own: dist.all_reduce(own, dist.ReduceOp.BOR), "bitwise_or"),
    ],
)
def test_a_collective_that_scenarios_lack_is_named(call, words):
    with fake_world(0, 2), pytest.raises(CaptureError, match=words):
        capture(lambda: call(torch.ones(2, dtype=torch.int64)))


def test_a_dtensor_whose_shards_belie_its_shape_fails():
    with simulated((2,), ("tp",)) as mesh:
        x = DTensor.from_local(torch.ones(3), mesh, [Replicate()], shape=(4,), stride=(1,))
        assert capture(lambda: x).replay().failures[0].kind == "shape_mismatch"


def cut_by_tp_first(whole, mesh):
    replicated = distribute_tensor(whole, mesh, [Replicate(), Replicate()])
    order = (ShardOrderEntry(0, (1, 0)),)
    spec = DTensorSpec(mesh, (Shard(0), Shard(0)), copy.copy(replicated._spec.tensor_meta), order)
    return DTensor(redistribute_local_tensor(replicated.to_local(), replicated._spec, spec), spec, requires_grad=False)


def test_an_order_of_cuts_is_kept(tmp_path):
    with simulated((2, 3), ("dp", "tp")) as mesh:
        x = cut_by_tp_first(torch.randn(12, 2), mesh)
        recorded = capture(lambda: (x.to_local() * 2, x.full_tensor(), x.sum(0)))
    scenario = json.loads(recorded.save(tmp_path / "ordered.json").read_text())
    assert scenario["tensors"]["x"]["placements"] == ["S(0)[1]", "S(0)[0]"]
    report = recorded.replay()
    assert report, report.text


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.AdamW, {"amsgrad": True, "maximize": True, "lr": torch.tensor(0.1)}),
        (torch.optim.Adam, {"weight_decay": 0.1}),
    ],
)
def test_a_fused_optimiser(kind, options):
    with simulated((2,), ("tp",)) as mesh:
        weights = [nn.Parameter(distribute_tensor(torch.randn(5, 4), mesh, [one])) for one in (Shard(0), Replicate())]
        optimiser = kind(weights, fused=True, **{"lr": 0.1, **options})

        def step():
            for _ in range(2):
                optimiser.zero_grad()
                (weights[0] @ weights[1].t()).tanh().sum().backward()
                optimiser.step()
            return weights, [optimiser.state[one]["exp_avg_sq"] for one in weights]

        recorded = capture(step)
    assert not any("fused" in op for op in recorded.unforced)
    report = recorded.replay(strict=True)
    assert report, report.text


@pytest.mark.parametrize(("columns", "is_right"), [(4, True), (3, False)])
def test_fused_adamw_misreads_a_gradient_that_was_moved_to_uneven_shards(columns, is_right):
    with simulated((2,), ("tp",)) as mesh:
        weight = nn.Parameter(distribute_tensor(torch.randn(5, columns), mesh, [Shard(1)]))
        weight.grad = distribute_tensor(torch.randn(5, columns), mesh, [Shard(0)])
        optimiser = torch.optim.AdamW([weight], lr=0.1, fused=True)
        failures = capture(lambda: (optimiser.step(), weight)).replay().failures
    assert [one.kind for one in failures] == ([] if is_right else ["expectation"])
