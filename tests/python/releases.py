"""For tests whose own script uses what an older PyTorch lacks."""

import pytest

from shardsim.torch._versions import installed, spelt


def is_before(*release):
    return installed() < release


def skip_before(*release, because):
    if is_before(*release):
        pytest.skip(f"before PyTorch {spelt(release)}, {because}")
