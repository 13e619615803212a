"""The only module that touches PyTorch's private interfaces."""

import warnings

import torch

TESTED_VERSIONS = ("2.14.1",)

if torch.__version__.split("+")[0] not in TESTED_VERSIONS:
    warnings.warn(
        f"shardsim.torch uses private interfaces of PyTorch, and was tested with {', '.join(TESTED_VERSIONS)}, "
        f"not {torch.__version__}",
        stacklevel=2,
    )
