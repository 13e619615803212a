"""Which of PyTorch's Python modules only carry a call to its op."""

# The rest of PyTorch knows of ranks, devices and compilers.
_PLUMBING = (
    "torch._VF",
    "torch._functorch.utils",
    "torch._jit_internal",
    "torch._library.custom_ops",
    "torch._ops",
    "torch._tensor",
    "torch.autograd.function",
    "torch.autograd.grad_mode",
    "torch.functional",
    "torch.nn._reduction",
    "torch.nn.functional",
    "torch.nn.modules",
    "torch.overrides",
    "torch.utils._contextlib",
)
#: Runs before a tensor subclass hears of a call.
FIRST_STEP_OF_DISPATCH = "torch._library.simple_registry"


def is_plumbing(module: str) -> bool:
    return any(module == one or module.startswith(f"{one}.") for one in _PLUMBING)
