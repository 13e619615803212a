"""capture on programs that alias, read numbers, draw and differentiate: under LocalTensorMode, and on gloo."""

import json
import os
import re

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._local_tensor import LocalTensorMode
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, loss_parallel, parallelize_module

import shardsim
from shardsim.torch import CaptureError, capture
from shardsim.torch._private.groups import fake_world

#: By name: what makes the step from a mesh, its outcome, and whether it needs real processes.
CASES = {}


def case(outcome, needs_processes=False):
    return lambda make: CASES.update({make.__name__: (make, outcome, needs_processes)})


def placed(mesh, placement=None, rows=4, dtype=torch.float32):
    whole = (torch.arange(rows * 4.0).view(rows, 4) + 1).sin().to(dtype)
    return distribute_tensor(whole, mesh, [placement or Shard(0)])


def outcome_of(step):
    try:
        report = capture(step).replay()
    except CaptureError:
        return "refused"
    return next((f"{one.kind} at {one.at}" for one in report.failures), "weak" if report.warnings else "passes")


@case("passes")
def write_through_to_local(mesh):
    w = placed(mesh, rows=5)

    def step():
        before = w.sum()
        w.to_local().select(1, 1).mul_(3)
        return before, w, w.sum()

    return step


@case("passes")
def write_to_a_dtensor_whose_local_tensor_is_held(mesh):
    w = placed(mesh, rows=5)
    own = w.to_local().t()
    return lambda: (own + 1, w.data.mul_(2), own * 1)


@case("passes")
def write_through_a_view_of_whole_rows(mesh):
    w = placed(mesh)

    def step():
        y = w * 2
        column = y[:, 1:3]
        y.t()[1].zero_()
        column.add_(1)
        return y, column

    return step


@case("passes")
def gradients_in_one_bucket(mesh):
    w, bucket = placed(mesh), torch.zeros(13)
    first, second = bucket[:4], bucket[4:12].view(2, 4)

    def step():
        first.copy_(w.to_local().sum(0))
        second.add_(w.to_local())
        dist.all_reduce(bucket, group=mesh.get_group())
        return DTensor.from_local(first, mesh), second, bucket

    return step


@case("replica_mismatch at from_local(first)")
def a_bucket_that_is_reduced_only_in_part(mesh):
    w, bucket = placed(mesh), torch.zeros(8)
    first = bucket[:4]

    def step():
        first.copy_(w.to_local().sum(0))
        dist.all_reduce(bucket[1:], group=mesh.get_group())
        return DTensor.from_local(first, mesh) * 2

    return step


@case("passes")
def data_and_shape_changed_in_place(mesh):
    w, kept = placed(mesh), torch.zeros(2, 4)

    def step():
        kept.data = w.to_local() * 2
        kept.t_()
        return kept + 1

    return step


@case("replica_mismatch at w")
def replicas_that_are_updated_apart(mesh):
    w, x = placed(mesh, Replicate(), rows=2), placed(mesh)

    def step():
        w.to_local().sub_(x.to_local())

    return step


@case("expectation at w")
def write_to_a_gathered_slice(mesh):
    w = placed(mesh)

    def step():
        w[:3].zero_()

    return step


@case("expectation at y")
def assignment_to_a_gathered_slice(mesh):
    w = placed(mesh)

    def step():
        y = w * 2
        y[1:3][0] = w.sum(0).redistribute(mesh, [Replicate()])
        return y.sum()

    return step


@case("expectation at w")
def write_to_a_slice_that_was_gathered_before_the_step(mesh):
    w = placed(mesh)
    tail = w[1:]
    return lambda: (tail.zero_(), w)


@case("passes")
def gradient_scaled_through_its_local_tensor(mesh):
    w = placed(mesh).requires_grad_()

    def step():
        for _ in range(2):
            w.tanh().sum().backward()
        w.grad.to_local().div_(2)
        return w.data.sub_(w.grad)

    return step


@case("passes")
def replicas_made_equal_by_run_check(mesh):
    w = placed(mesh)
    return lambda: DTensor.from_local(w.to_local() * 2, mesh, [Replicate()], run_check=True)


@case("expectation at head")
def gathered_view_that_misses_a_write(mesh):
    w = placed(mesh)

    def step():
        head = w[:3]
        w.mul_(2)
        return head.sum()

    return step


@case("passes")
def write_to_a_gathered_slice_that_nothing_misses(mesh):
    w = placed(mesh)

    def step():
        y = w * 2
        return y[:3].relu_(), y[3:] + 1

    return step


@case("expectation at norm.item()")
def item_of_a_partial(mesh):
    w = placed(mesh)

    def step():
        norm = torch.linalg.vector_norm(w)
        return w / norm.item()

    return step


@case("passes")
def item_of_a_whole(mesh):
    w = placed(mesh)
    return lambda: w / torch.linalg.vector_norm(w).full_tensor().item()


@case("passes")
def item_that_is_only_logged(mesh):
    w, log = placed(mesh), []
    return lambda: (log.append((w.to_local() > 0).sum().item()), w + 1)


@case("passes")
def pieces_of_a_partial_input(mesh):
    pending = DTensor.from_local(placed(mesh).to_local(), mesh, [Partial()])
    return lambda: (pending.to_local() * 2, pending.full_tensor())


@case("weak")
def slice_at_the_own_rank(mesh):
    w = placed(mesh, Replicate())
    return lambda: DTensor.from_local(w.to_local().narrow(0, 2 * mesh.get_local_rank(), 2), mesh, [Shard(0)])


@case("weak", needs_processes=True)
def own_number(mesh):
    own = placed(mesh).to_local()
    w = placed(mesh)
    return lambda: (w + 1, own / own.sum().item(), own * torch.tensor(own.max().item()))


@case("refused", needs_processes=True)
def own_number_in_a_placed_op(mesh):
    w = placed(mesh)
    return lambda: w / w.to_local().sum().item()


@case("refused", needs_processes=True)
def placed_op_of_one_rank(mesh):
    w = placed(mesh)
    return lambda: w + 1 if mesh.get_rank() == 0 else w


@case("weak", needs_processes=True)
def ops_of_one_rank(mesh):
    w, extra = placed(mesh), torch.ones(2, 4)
    return lambda: w.to_local() + extra if mesh.get_rank() == 0 else w.to_local()


@case("passes", needs_processes=True)
def log_of_one_rank(mesh):
    w = placed(mesh)
    return lambda: (mesh.get_rank() == 0 and w.to_local().abs().mean().item(), w + 1)


@case("weak")
def per_rank_result_that_is_not_returned(mesh):
    w, kept = placed(mesh), []
    return lambda: kept.append(w.to_local().softmax(0))


@case("weak")
def dropout(mesh):
    w = placed(mesh)
    return lambda: nn.functional.dropout(w, 0.5)


@case("weak")
def gradient_that_is_wrongly_declared_partial(mesh):
    w = placed(mesh, Replicate()).requires_grad_()

    def step():
        DTensor.from_local(w.to_local(grad_placements=[Partial()]).square(), mesh).sum().backward()
        return w.grad

    return step


@case("weak")
def gradient_whose_missing_sum_leaves_equal_replicas(mesh):
    bias, x = placed(mesh, Replicate(), rows=1).requires_grad_(), placed(mesh)

    def step():
        DTensor.from_local(x.to_local() + bias.to_local(), mesh, [Shard(0)]).sum().backward()
        return bias.grad

    return step


@case("weak")
def backward_of_each_ranks_own_loss(mesh):
    w = placed(mesh).requires_grad_()

    def step():
        w.to_local().square().mean().backward()
        return w.grad

    return step


@case("weak")
def gradient_that_a_hook_reduces_again(mesh):
    w = placed(mesh, Replicate()).requires_grad_()
    w.register_hook(lambda grad: DTensor.from_local(grad.to_local(), mesh, [Partial()]))

    def step():
        w.tanh().sum().backward()
        return w.grad

    return step


class Doubled(torch.autograd.Function):
    """It sums replicas, and forgets that in its backward."""

    @staticmethod
    def forward(ctx, x):
        return DTensor.from_local(x.to_local(), x.device_mesh, [Partial()]).redistribute(placements=[Replicate()])

    @staticmethod
    def backward(ctx, grad):
        return grad


@case("weak")
def backward_written_by_hand(mesh):
    w = placed(mesh, Replicate()).requires_grad_()

    def step():
        Doubled.apply(w).sum().backward()
        return w.grad

    return step


def training(mesh, dtype, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8)).to(dtype)
    parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    optimizer, x = torch.optim.AdamW(model.parameters(), **options), torch.randn(16, 8, dtype=dtype)

    def step():
        for _ in range(2):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x), x)
            loss.backward()
            optimizer.step()
        return {"loss": loss, **dict(model.named_parameters())}

    return step


@case("passes")
def adamw(mesh):
    return training(mesh, torch.float32)


@case("passes")
def adamw_in_bfloat16(mesh):
    return training(mesh, torch.bfloat16)


@case("passes")
def amsgrad_on_lists(mesh):
    return training(mesh, torch.float32, amsgrad=True, foreach=True)


@pytest.fixture
def mesh():
    with fake_world(0, 2), LocalTensorMode(2):
        yield init_device_mesh("cpu", (2,))


@pytest.mark.filterwarnings("ignore:DTensor random operators")
@pytest.mark.parametrize("name", [name for name, (_, _, needs_processes) in CASES.items() if not needs_processes])
def test_under_local_tensor_mode(mesh, name):
    make, outcome, _ = CASES[name]
    assert outcome_of(make(mesh)) == outcome


def judge_on_gloo(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    outcomes = {name: outcome_of(make(mesh)) for name, (make, _, _) in CASES.items()}
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()


def test_on_a_real_process_group(tmp_path):
    torch.multiprocessing.spawn(judge_on_gloo, (tmp_path,), nprocs=2)
    for rank in range(2):
        outcomes = json.loads((tmp_path / f"{rank}.json").read_text())
        assert outcomes == {name: outcome for name, (_, outcome, _) in CASES.items()}


def test_the_bare_fake_group_does_not_guess_the_sizes_of_other_shards():
    with fake_world(0, 2):
        w = placed(init_device_mesh("cpu", (2,)), rows=5)
        assert outcome_of(lambda: w.to_local().flatten()) == "refused"


def test_a_failure_has_the_programs_names_and_no_path_that_is_gone(mesh):
    weights = placed(mesh, rows=40)

    def step():
        weights[:3].zero_()
        return weights

    report = capture(step).replay()
    failure = report.failures[0]
    assert (failure.at, failure.file, failure.line) == ("weights", __file__, step.__code__.co_firstlineno + 1)
    assert "zero_" in failure.message
    assert not re.search(r"[a-z]_\d|shardsim run|capture\.json", report.text)


@pytest.mark.parametrize("returns_loss", [True, False])
@pytest.mark.parametrize(("reduction", "is_right"), [("sum", True), ("mean", False)])
def test_an_unforced_call_is_compared_though_no_result_depends_on_it(mesh, reduction, is_right, returns_loss):
    """DTensor's backward of a mean loss divides by the size of the shard."""
    w, target = placed(mesh).requires_grad_(), placed(mesh) * 2

    def step():
        loss = nn.functional.mse_loss(w, target, reduction=reduction)
        loss.backward()
        return loss if returns_loss else None

    report = capture(step).replay(strict=True)
    found = [(failure.kind, failure.at, failure.line) for failure in report.failures]
    assert found == ([] if is_right else [("expectation", "mse_loss_backward", step.__code__.co_firstlineno + 1)])


def test_loss_parallel_passes_though_its_gradients_are_not_returned(mesh):
    logits = placed(mesh, Shard(1)).requires_grad_()
    labels = distribute_tensor(torch.tensor([0, 3, 1, 2]), mesh, [Replicate()])

    def step():
        with loss_parallel():
            loss = nn.functional.cross_entropy(logits, labels)
            loss.backward()
        return loss

    report = capture(step).replay(strict=True)
    assert report, report


def test_what_is_taken_on_trust_is_saved_and_fails_a_strict_replay(mesh, tmp_path):
    w = placed(mesh)
    recorded = capture(lambda: w.to_local() + torch.rand(4))
    (warning,) = shardsim.run(recorded.save(tmp_path / "step.json")).warnings
    assert (warning.kind, warning.file) == ("weak_check", __file__)
    assert "rand" in warning.message
    assert [failure.kind for failure in recorded.replay(strict=True).failures] == ["weak_check"]
