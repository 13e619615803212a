"""Which PyTorch each feature needs. This imports none of it until asked."""

import importlib.util
import re

Release = tuple[int, int]

OLDEST: Release = (2, 9)
NEWEST_TESTED: Release = (2, 14)
#: These two read DTensor's own decisions, through private interfaces that older releases lack.
CAPTURE: Release = (2, 12)
AUDIT: Release = (2, 11)


class TorchVersionError(ImportError):
    """PyTorch is missing, too old or incomplete for what was asked."""


def spelt(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def installed() -> Release:
    """A nightly build counts as the release that it leads to."""
    import torch

    major, minor = re.findall(r"\d+", torch.__version__)[:2]
    return int(major), int(minor)


def require_torch(feature: str, release: Release = OLDEST) -> None:
    need = f"{feature} needs PyTorch {spelt(release)} or later"
    try:
        import torch.distributed
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        found = "none is installed" if is_missing else f"the one that is installed cannot be imported: {error}"
        raise TorchVersionError(f"{need}, but {found}") from error
    if installed() < release:
        raise TorchVersionError(f"{need}, but {torch.__version__} is installed")
    if not torch.distributed.is_available():
        raise TorchVersionError(f"{need} with torch.distributed, but {torch.__version__} was built without it")


def require_launcher() -> None:
    require_torch("the launcher")
    if importlib.util.find_spec("numpy") is None:
        raise TorchVersionError("the launcher needs NumPy beside PyTorch, but none is installed")
