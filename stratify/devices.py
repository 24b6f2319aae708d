"""Where a method runs."""

import torch

from stratify.errors import InputError


def resolve_device(name: str | torch.device) -> torch.device:
    """The device that a user named. "auto" is a GPU if there is one, and "gpu" is "cuda"."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device("cuda" if name == "gpu" else name)
    except (RuntimeError, TypeError):
        raise InputError(f"Unknown device {name!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"The device {name!r} was asked for, but PyTorch sees {torch.cuda.device_count()} GPU(s). "
            "Use device='cpu' (trainer=cpu on the command line)."
        )
    return device
