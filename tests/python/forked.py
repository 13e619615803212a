"""Runs a test's body in forked processes, for what is installed in a process and never undone."""

import functools
import multiprocessing
import tempfile
import traceback
import warnings

import torch
import torch.distributed as dist

from shardsim.torch._private.groups import forget_meshes


def _run(function, sending):
    torch.set_num_threads(1)
    try:
        sending.send((function(), None))
    except BaseException:
        sending.send((None, traceback.format_exc()))


def in_children(*functions):
    """Runs them at once, and gives their results, which must not be tensors: those are sent by way of a socket."""
    context = multiprocessing.get_context("fork")
    started = []
    try:
        for function in functions:
            receiving, sending = context.Pipe(duplex=False)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                process = context.Process(target=_run, args=(function, sending))
                process.start()
            sending.close()
            started.append((process, receiving))
        results = []
        for _, receiving in started:
            assert receiving.poll(120), "the child hangs"
            result, error = receiving.recv()
            assert error is None, error
            results.append(result)
        return results
    finally:
        for process, _ in started:
            process.kill()
            process.join()


def in_child(function):
    return in_children(function)[0]


def forked(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        in_child(lambda: test(*args, **kwargs))

    return run


def on_gloo(size, function, prepare):
    """Calls `prepare(rank)`, joins a group of `size` ranks, and calls `function(rank)`."""

    def rank_main(folder, rank):
        forget_meshes()
        prepare(rank)
        store = dist.FileStore(f"{folder}/store", size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        result = function(rank)
        dist.barrier()
        return result

    with tempfile.TemporaryDirectory() as folder:
        return in_children(*(functools.partial(rank_main, folder, rank) for rank in range(size)))
