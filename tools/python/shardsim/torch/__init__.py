"""Checks PyTorch's own ops, rules and programs. Needs PyTorch, which shardsim itself does not."""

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
    "capture",
    "check_order",
    "check_parallel",
    "check_rules",
]
