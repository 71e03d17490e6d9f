"""Choosing where torch computes."""

import logging

import torch

from ..core import InputError

_log = logging.getLogger(__name__)


def choose_device(name: str = "auto") -> torch.device:
    """Choose the torch device for a name: auto, cpu, cuda or cuda:N.

    `auto` takes a CUDA card that really works, and otherwise the CPU. A card named outright must work.
    """
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name != "auto" and name.partition(":")[0] != "cuda":
        raise InputError(f"Unknown device {name!r}: use auto, cpu, cuda or cuda:N.")
    try:
        device = torch.device("cuda" if name == "auto" else name)
        probe = torch.ones(8, 8, device=device)
        (probe @ probe).sum().item()  # a card that this build has no kernels for fails only here
    except (RuntimeError, AssertionError) as error:  # CPU builds of torch assert
        cause = str(error).partition("\n")[0]
        if name != "auto":
            raise InputError(f"Device {name!r} cannot be used: {cause}") from error
        _log.warning("Using the CPU, because the GPU cannot be used: %s", cause)
        return torch.device("cpu")
    return device
