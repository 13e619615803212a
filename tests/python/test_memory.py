"""The memory that a report gives, beside PyTorch's own tracker."""

import pytest
from llama_memory import Sizes, scenario, tracked_peak

import shardsim

SIZES = {
    "one block": Sizes(),
    "one block in float32": Sizes(dtype="float32"),
    "four blocks": Sizes(layers=4),
    "short sequences": Sizes(layers=4, length=64, dp=8, dtype="float32"),
    "wide and on 128 ranks": Sizes(layers=3, length=128, width=256, hidden=832, heads=32, kv_heads=8, tp=8, dp=16),
}


@pytest.mark.parametrize("recompute", [False, True], ids=["kept", "recomputed"])
@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_the_peak_is_within_15_percent_of_pytorchs(sizes, recompute):
    tracked = tracked_peak(sizes, recompute)
    memory = shardsim.run(scenario(sizes, recompute)).json["scenarios"][0]["memory"][0]
    parts = memory["bytes_at_peak"]
    print(f"ratio {memory['peak_bytes'] / tracked['Total']:.3f}")
    assert memory["peak_bytes"] == pytest.approx(tracked["Total"], rel=0.15)
    assert sum(parts.values()) == memory["peak_bytes"]
    assert parts["parameters"] == tracked["Sharded Param"]
    # PyTorch also holds a step counter for each parameter.
    assert parts["optimizer_state"] == pytest.approx(tracked["OptState"], rel=0.01)
