"""The only module that touches PyTorch's private interfaces."""

import warnings

import torch

from .._versions import NEWEST_TESTED, installed, spelt

if installed() > NEWEST_TESTED:
    warnings.warn(
        f"shardsim.torch uses private interfaces of PyTorch, and was tested up to {spelt(NEWEST_TESTED)}, "
        f"not with {torch.__version__}",
        stacklevel=2,
    )
