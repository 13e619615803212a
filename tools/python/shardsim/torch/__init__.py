"""Checks PyTorch's own ops, rules and programs. PyTorch is imported only when one of these names is first used."""

import importlib
from typing import TYPE_CHECKING, Any

from ._versions import CAPTURE, TorchVersionError, require_torch

if TYPE_CHECKING:
    from ._capture import Capture, CaptureError, capture
    from ._order import OrderReport, check_order
    from ._parallel import check_parallel
    from ._rules import CheckedRule, RuleReport, check_rules

__all__ = [
    "Capture",
    "CaptureError",
    "CheckedRule",
    "OrderReport",
    "RuleReport",
    "TorchVersionError",
    "capture",
    "check_order",
    "check_parallel",
    "check_rules",
]

_MODULE_OF = {
    **dict.fromkeys(["Capture", "CaptureError", "capture"], "._capture"),
    **dict.fromkeys(["OrderReport", "check_order"], "._order"),
    **dict.fromkeys(["check_parallel"], "._parallel"),
    **dict.fromkeys(["CheckedRule", "RuleReport", "check_rules"], "._rules"),
}

# A type checker that saw this would take any misspelt name for one of ours.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            require_torch("shardsim.torch")
        except TorchVersionError:
            if name == "capture":
                require_torch(name, CAPTURE)
            raise
        return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
