import torch
import torch.distributed as dist
from torch.distributed._local_tensor import LocalTensorMode
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from shardsim.torch import capture

dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
with LocalTensorMode(2):
    w = distribute_tensor(torch.randn(5, 4), init_device_mesh("cpu", (2,)), [Shard(0)]).requires_grad_()

    def step():
        loss = w.tanh().sum()
        loss.backward()
        return {"loss": loss, "w.grad": w.grad}

    recorded = capture(step)
report = recorded.replay()      # or recorded.save("step.json"), for `shardsim run`
assert report, report
