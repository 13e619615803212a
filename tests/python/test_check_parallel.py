import os
import random
from functools import partial

import odd_trainings as odd
import pytest
import torch
import torch.distributed as dist
import trainings as t
from releases import skip_before
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

from shardsim import InputError
from shardsim.torch import check_parallel


def summary(report):
    return report.json["scenarios"][0]["training"]


def name_of(value):
    if isinstance(value, partial):
        return "-".join([value.func.__name__, *(f"{key}={item}" for key, item in value.keywords.items())])
    return None if callable(value) else ""


RIGHT = [
    (t.ddp, 3, 12),
    (t.by_hand, 2, 12),
    (t.fsdp, 3, 12),
    (partial(t.fsdp, hybrid=True), 4, 12),
    (partial(t.fsdp, on_meta=True), 2, 12),
    (partial(t.fsdp, dtype="bfloat16"), 2, 12),
    (t.dtensor_parallel, 2, 12),
    (t.megatron, 3, 8),
    (partial(t.megatron, dtype="bfloat16"), 2, 8),
    (partial(t.megatron, dtype="float64"), 2, 8),
    (t.own_draws, 2, 6),
    (t.pipeline, 4, 24),
    (partial(t.pipeline, copied=True), 2, 24),
    (t.flat_zero, 3, 12),
    (t.zero_redundancy, 2, 12),
    (t.reduced_in_step, 3, 12),
    (t.two_optimisers, 2, 12),
    (t.with_closure, 2, 12),
    (t.without_modules, 2, 2),
    (t.attention, 2, 36),
    (t.unseeded, 3, 6),
    (odd.zero3, 6, 12),
    (odd.traced_pipeline, 2, 12),
    (odd.local_experts, 2, 24),
    (odd.padded_vocabulary, 3, 7),
    (odd.edited_afterwards, 2, 12),
    (odd.sampling, 2, 12),
    (odd.flat_only, 4, 1),
    (odd.master_weights, 2, 12),
    (odd.prefetching, 2, 6),
    (partial(odd.prefetching, uses_numpy=True), 4, 6),
    (odd.noisy_targets, 2, 12),
    (odd.tied, 2, 7),
    (odd.always_clipped, 2, 12),
    (odd.summed_draws, 3, 6),
    (odd.stages_initialised_apart, 2, 24),
    (odd.fixed_mesh, 2, 12),
    (odd.half_initialised, 2, 12),
    (odd.clipped_large_gradient, 4, 6),
    (odd.half_type_in_one_process_only, 2, 12),
]


def skip_what_pytorch_cannot_run(program):
    if program is odd.traced_pipeline:
        skip_before(2, 10, because="`pipeline` cannot trace a Sequential")


@pytest.mark.parametrize(("program", "ranks", "parameters"), RIGHT, ids=name_of)
def test_a_right_program_passes_with_every_parameter_compared(program, ranks, parameters):
    skip_what_pytorch_cannot_run(program)
    report = check_parallel(program, ranks, strict=True)
    assert report, report.text
    assert summary(report)["parameters"] == summary(report)["parameters_compared"] == parameters
    assert 0 <= summary(report)["gradient_error"] < 1e-5
    noun = "parameter" if parameters == 1 else "parameters"
    assert f"compared: {parameters} of {parameters} {noun} with one process" in report.text


@pytest.mark.parametrize(("program", "ranks"), [case[:2] for case in RIGHT], ids=name_of)
def test_a_right_program_passes_with_no_reference(program, ranks):
    skip_what_pytorch_cannot_run(program)
    report = check_parallel(program, ranks, reference=False)
    assert report, report.text


WRONG = [
    (t.ddp, "halved_loss", "gradient_mismatch", "1.down.bias", "is 2 times too small"),
    (t.ddp, "reduced_twice", "gradient_mismatch", "0.up.weight", "the size of the group of ranks 0-1"),
    (t.ddp, "same_slice", "value_mismatch", "0.norm", "no rank has rows 12-23"),
    (t.ddp, "scaled_rate", "value_mismatch", "0.norm.weight", "moved 2 times as far"),
    (t.by_hand, "unreduced", "gradient_mismatch", "1.norm.weight", "their average is the one-process gradient"),
    (t.by_hand, "late", "gradient_mismatch", "1.down.bias", "in step 3"),
    (t.by_hand, "own_seed", "replica_mismatch", "0.up.weight", "differs from the start"),
    (t.fsdp, "local_clip", "gradient_mismatch", "1.down.bias", "clips by the norm of its own part"),
    (partial(t.fsdp, dtype="bfloat16"), "one_percent", "gradient_mismatch", "0.down.bias", "1.01 times too large"),
    (t.dtensor_parallel, "swapped_shards", "value_mismatch", "1.up.weight", "not where its placements say"),
    (t.megatron, "no_sum", "value_mismatch", "0", "the fault is in its own code"),
    (t.megatron, "crossed", "value_mismatch", "0", "the first that departs"),
    (t.megatron, "no_backward_sum", "gradient_mismatch", "1.norm.weight", "their sum is the one-process gradient"),
    (t.megatron, "first_shard", "value_mismatch", "0.down", "ranks 0-1 all hold the same shard"),
    (t.pipeline, "lost_layer", "value_mismatch", "3.norm.weight", "no rank uses"),
    (t.pipeline, "unscaled", "gradient_mismatch", "3.down.bias", "2 times too large"),
    (t.flat_zero, "stale", "replica_mismatch", "0.up.bias", "on rank 1 in step 1\nit has not changed there"),
    (t.reduced_in_step, "unreduced", "replica_mismatch", "0.norm.weight", "updated wrongly"),
    (t.with_closure, "unreduced", "gradient_mismatch", "1.down.bias", "an all-reduce over them is missing"),
    (t.without_modules, "unreduced", "gradient_mismatch", "the optimiser's tensor 1", "their average"),
    (t.unseeded, "scaled", "gradient_mismatch", "down.bias", "2 times too large"),
    (odd.zero3, "summed", "gradient_mismatch", "0.norm.weight", "2 times too large"),
    (
        odd.always_clipped,
        "divided",
        "gradient_mismatch",
        "1.down.bias",
        "before clipping, every gradient is 2 times too small",
    ),
    (odd.summed_draws, "reduced_twice", "gradient_mismatch", "up.bias", "2 times too large"),
    (odd.master_weights, "stale", "replica_mismatch", "0.norm.weight", "it has not changed there"),
    (odd.prefetching, "divided_by_all", "gradient_mismatch", "down.bias", "2 times too small"),
    (odd.tied, "no_backward_sum", "gradient_mismatch", "1.norm.weight", "an all-reduce over them is missing"),
    (odd.clipped_by_pytorch, "reduced_twice", "gradient_mismatch", "1.down.bias", "2 times too large"),
    (odd.sampling, "divided", "gradient_mismatch", "1.down.bias", "2 times too small"),
    (odd.skipping, "one_rank_skips", "replica_mismatch", "0.norm.weight", "they take 3 and 2 optimiser steps"),
    (odd.half_type_in_one_process_only, "scaled", "gradient_mismatch", "1.down.bias", "1.01 times too large"),
]


@pytest.mark.parametrize(
    ("program", "fault", "kind", "at", "words"), WRONG, ids=[f"{name_of(partial(c[0]))}-{c[1]}" for c in WRONG]
)
def test_a_fault_is_found_placed_and_explained(program, fault, kind, at, words):
    report = check_parallel(partial(program, fault=fault), 2)
    assert not report, report.text
    first = report.failures[0]
    assert (first.kind, first.at) == (kind, at), report.text
    assert os.path.abspath(first.file) in (t.__file__, odd.__file__)
    assert words in first.message, report.text


@pytest.mark.parametrize(
    ("program", "fault", "at"),
    [
        (t.by_hand, "unreduced", "1.norm.weight"),
        (t.by_hand, "own_seed", "1.down.weight"),
        (t.megatron, "no_backward_sum", "1.norm.weight"),
        (t.flat_zero, "stale", "0.up.bias"),
    ],
)
def test_replicas_that_part_fail_with_no_reference(program, fault, at):
    report = check_parallel(partial(program, fault=fault), 2, reference=False)
    assert [(one.kind, one.at) for one in report.failures] == [("replica_mismatch", at)], report.text


def test_a_batch_norm_of_each_ranks_samples_is_named():
    report = check_parallel(t.batch_norm, 2)
    assert report.failures[0].at == "1" and "each rank's own samples" in report.failures[0].message, report.text
    assert next(entry["name"] for entry in summary(report)["tree"] if entry["departs"]) == "1"


def test_rounding_is_measured_and_not_assumed():
    report = check_parallel(t.ill_conditioned, 2)
    assert report, report.text
    assert summary(report)["gradient_error"] > 1e-3


def test_shards_that_are_drawn_alike_are_a_weak_check():
    report = check_parallel(partial(t.own_draws, alike=True), 2)
    assert report, report.text
    assert [warning.kind for warning in report.warnings] == ["shards_alike", "weak_check"]
    assert not check_parallel(partial(t.own_draws, alike=True), 2, strict=True)


@pytest.mark.parametrize("accumulates", [False, True])
def test_replayed_batches_make_a_loader_comparable(accumulates):
    program = partial(t.with_loader, accumulates=accumulates)
    report = check_parallel(program, 2, replay_batches=True, strict=True)
    assert report, report.text
    faulty = check_parallel(partial(program, fault="unreduced"), 2, replay_batches=True)
    assert faulty.failures[0].kind == "gradient_mismatch", faulty.text


def test_other_samples_point_to_the_replay():
    message = check_parallel(t.with_loader, 2).failures[0].message
    assert "the ranks have 2 rows that the one-process batch lacks" in message and "--replay-batches" in message


def test_the_reference_may_be_a_plain_function():
    def plain():
        t.train(t.seeded(), t.batches())

    assert check_parallel(t.dtensor_parallel, 2, reference=plain, strict=True)
    assert check_parallel(t.flat_zero, 2, reference=plain, strict=True)
    assert not check_parallel(partial(t.by_hand, fault="late"), 2, reference=plain)


def test_only_the_steps_asked_for_are_judged():
    report = check_parallel(partial(t.by_hand, fault="late"), 2, steps=2)
    assert report and report.json["scenarios"][0]["steps"] == 2, report.text
    assert summary(report)["not_compared"] == ["the script's run after step 2 (see --steps)"]


def test_gradients_that_are_all_zero_are_a_weak_check():
    report = check_parallel(lambda rank, world: t.train(t.seeded(), t.batches(rank, world), scale=0), 2)
    assert report and "every gradient is zero" in report.warnings[0].message, report.text


def test_an_overflow_in_a_half_type_fails_though_float32_agrees():
    def program(rank, world):
        model = t.seeded()

        def reduce():
            for p in model.parameters():
                dist.all_reduce(packed := (p.grad * 1e8 ** (world > 1)).half())
                p.grad = packed.float() / 1e8 ** (world > 1) / world

        t.train(model, t.batches(rank, world), before_step=reduce)

    assert "overflows" in check_parallel(program, 2).failures[0].message


def test_random_numbers_in_the_forward_pass_are_no_false_alarm():
    def program(rank, world):
        model = t.seeded()
        model[0].up.register_forward_hook(lambda module, given, out: out + torch.randn_like(out))
        t.train(torch.nn.parallel.DistributedDataParallel(model), t.batches(rank, world))

    with pytest.raises(InputError, match="draws random numbers in its forward pass"):
        check_parallel(program, 2)


def test_what_to_empty_leaves_unset_is_named():
    assert "never_initialised  nothing sets 1.norm.weight and 1 more" in check_parallel(odd.half_initialised, 2).text
    assert "never_initialised" not in check_parallel(partial(t.fsdp, on_meta=True), 2).text


def test_a_fixed_number_of_ranks_is_no_false_alarm():
    with pytest.raises(InputError, match=r"a mesh of shape \(2,\), so the script has a fixed number of ranks"):
        check_parallel(partial(odd.fixed_mesh, slices=True), 2)


def test_a_scale_that_clipping_hides_is_checked_or_said_not_to_be():
    def with_a_given_gradient(rank, world):
        model = torch.nn.parallel.DistributedDataParallel(t.seeded())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        x, y = next(t.batches(rank, world))
        model(x).backward(y / len(y))
        for p in model.parameters():
            p.grad /= p.grad.norm()
        optimizer.step()

    assert summary(check_parallel(odd.always_clipped, 2))["not_compared"] == []
    assert "before they are clipped" in summary(check_parallel(with_a_given_gradient, 2))["not_compared"][0]


@pytest.mark.parametrize("divides_by_all", [False, True])
def test_ranks_that_join_early_pass_as_far_as_all_have_stepped(divides_by_all):
    report = check_parallel(partial(odd.joined, divides_by_all=divides_by_all), 2, timeout=10)
    assert report and "rank 0 takes 3 steps, but another only 2" in report.warnings[0].message, report.text


def test_a_checkpoint_that_the_ranks_do_not_load_fails(tmp_path):
    torch.save(t.Mlp().state_dict(), tmp_path / "start.pt")

    def program(rank, world, loads_after_wrapping):
        torch.save({"rank": rank}, tmp_path / f"settings{rank}.pt")
        model = t.Mlp()
        wrapped = torch.nn.parallel.DistributedDataParallel(model) if world > 1 else model
        (wrapped if loads_after_wrapping else model).load_state_dict(torch.load(tmp_path / "start.pt"), strict=False)
        t.train(wrapped, t.batches(rank, world))

    right = check_parallel(partial(program, loads_after_wrapping=False), 2, strict=True)
    assert right and summary(right)["notes"] == [], right.text
    first = check_parallel(partial(program, loads_after_wrapping=True), 2).failures[0]
    assert first.at == "up.weight" and "from a file's values in one process" in first.message


def test_a_checkpoint_of_the_scripts_own_draws_may_differ(tmp_path):
    def program(rank, world):
        torch.manual_seed(world)
        model = t.Mlp()
        torch.save(model.state_dict(), tmp_path / f"{rank}.pt")
        model.load_state_dict(torch.load(tmp_path / f"{rank}.pt"))
        t.train(torch.nn.parallel.DistributedDataParallel(model), t.batches(rank, world))

    assert check_parallel(program, 2, strict=True)


def test_what_this_process_has_cached_as_one_rank_does_not_reach_the_others():
    def gather_uneven_shards():
        whole, mesh = torch.arange(7.0), init_device_mesh("cpu", (2, 2))
        return whole, distribute_tensor(whole, mesh, [Shard(0), Shard(0)], src_data_rank=None).full_tensor()

    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    gather_uneven_shards()
    dist.destroy_process_group()
    report = check_parallel(lambda: torch.testing.assert_close(*gather_uneven_shards()), 4, reference=False)
    assert report, report.text


def test_samples_that_cannot_be_replayed_decide_nothing():
    def program(rank, world):
        data = ((x + random.random(), y) for x, y in t.batches(rank, world))
        t.train(torch.nn.parallel.DistributedDataParallel(t.seeded()), data)

    with pytest.raises(InputError, match="--replay-batches knows only those of"):
        check_parallel(program, 2, replay_batches=True)


def test_a_run_that_compares_nothing_is_an_error():
    with pytest.raises(InputError, match=r"no torch\.optim\.Optimizer took a step"):
        check_parallel(lambda: dist.all_reduce(torch.ones(2)), 2)
    assert check_parallel(lambda: dist.all_reduce(torch.ones(2)), 2, reference=False)
    with pytest.raises(InputError, match="nothing was checked"):
        check_parallel(lambda: None, 2, reference=False)
    with pytest.raises(InputError, match=r"(?s)the one-process run fails.*ZeroDivisionError"):
        check_parallel(t.ddp, 2, reference=lambda: 1 / 0)


@pytest.mark.parametrize("options", [{"world_size": 0}, {"steps": 0}, {"transport": "mpi"}, {"timeout": 0}])
def test_bad_arguments_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        check_parallel(t.ddp, **{"world_size": 2, **options})
