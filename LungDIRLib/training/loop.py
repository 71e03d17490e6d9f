"""The training loop: phases, validation, early stopping, checkpoints, and several processes."""

import copy
import math
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm import tqdm

from ..errors import InputError
from ..fields.devices import choose_device
from .record import replace_file, write_curves

_CHECKPOINT_VERSION = 1
_WARM_UP_STEPS = 50


@dataclass(frozen=True)
class Phase:
    name: str
    trained: nn.Module
    """The part of the network that learns; the rest is frozen."""
    epochs: int
    loss: Callable[[int], Tensor]
    """Of the example with this running number."""
    validate: Callable[[], float]
    """Lower is better."""
    optimiser: Callable[..., torch.optim.Optimizer] = torch.optim.Adam


@dataclass(frozen=True)
class Schedule:
    epoch_size: int
    learning_rate: float
    anneal: bool
    """Warm up, clip gradients, and let the rate fall along a cosine within each phase."""
    patience: int
    """Epochs without a better validation figure, after which a phase ends."""


@dataclass
class _Position:
    phase: int = 0
    epoch: int = 0
    examples: int = 0
    best: float = math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


@contextmanager
def process_group(device_name: str) -> Iterator[torch.device]:
    """Joins the other processes if torchrun started this one, and gives this one's device."""
    device = choose_device(device_name)
    if "WORLD_SIZE" not in os.environ:
        yield device
        return
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def rank_and_count() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def train(
    network: nn.Module, phases: Sequence[Phase], schedule: Schedule, folder: Path, identity: str
) -> list[dict[str, Any]]:
    """Leaves the best weights of the last phase in `network`, and returns one row for each epoch.

    A checkpoint in `folder` is resumed if it has this `identity`, and refused if not.
    """
    rank, _ = rank_and_count()
    at, optimiser_state = _resume(folder / "checkpoint.pt", network, identity)
    while at.phase < len(phases):
        phase = phases[at.phase]
        network.requires_grad_(False)
        optimiser = phase.optimiser(phase.trained.requires_grad_(True).parameters(), schedule.learning_rate)
        if optimiser_state:
            optimiser.load_state_dict(optimiser_state)
        with tqdm(desc=phase.name, total=phase.epochs, initial=at.epoch, unit="epoch", disable=rank > 0) as bar:
            while at.epoch < phase.epochs and at.epoch - at.best_epoch < schedule.patience:
                loss = _epoch(phase, schedule, optimiser, at)
                with torch.no_grad():
                    figure = _from_first_process(phase.validate())
                if not math.isfinite(loss):
                    raise InputError(f"{folder}: training diverged in {phase.name}. Lower the learning rate.")
                if figure < at.best:
                    at.best, at.best_epoch, at.best_weights = figure, at.epoch, copy.deepcopy(network.state_dict())
                at.history.append({"phase": phase.name, "epoch": at.epoch, "loss": loss, "validation": figure})
                if rank == 0:
                    state = {"at": vars(at), "network": network.state_dict(), "optimiser": optimiser.state_dict()}
                    with replace_file(folder / "checkpoint.pt") as file:
                        torch.save(state | {"version": _CHECKPOINT_VERSION, "identity": identity}, file)
                    write_curves(folder, at.history, plot=at.epoch % 10 == 0)
                bar.set_postfix(loss=loss, validation=figure, refresh=False)
                bar.update()
        if at.best_weights is not None:
            network.load_state_dict(at.best_weights)
        at, optimiser_state = _Position(at.phase + 1, examples=at.examples, history=at.history), None
    if rank == 0:
        write_curves(folder, at.history, plot=True)
    return at.history


def _epoch(phase: Phase, schedule: Schedule, optimiser: torch.optim.Optimizer, at: _Position) -> float:
    rank, processes = rank_and_count()
    steps, losses = math.ceil(schedule.epoch_size / processes), []
    parameters = list(phase.trained.parameters())
    for step in range(at.epoch * steps, (at.epoch + 1) * steps):
        optimiser.zero_grad()
        loss = phase.loss(at.examples + rank)
        loss.backward()
        losses.append(loss.detach())
        if processes > 1:
            _average([losses[-1], *(p.grad for p in parameters if p.grad is not None)], processes)
        if schedule.anneal:
            nn.utils.clip_grad_norm_(parameters, 1)
            share = min(1, (step + 1) / _WARM_UP_STEPS) * (
                0.51 + 0.49 * math.cos(math.pi * step / (phase.epochs * steps))
            )
            optimiser.param_groups[0]["lr"] = share * schedule.learning_rate
        optimiser.step()
        at.examples += processes
    at.epoch += 1
    return float(torch.stack(losses).mean())


def _average(tensors: list[Tensor], processes: int) -> None:
    flat = torch.cat([tensor.flatten() for tensor in tensors]) / processes
    dist.all_reduce(flat)
    for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))


def _from_first_process(value: Any) -> Any:
    """So that all processes decide alike, and only the first needs the output folder."""
    shared = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(shared)
    return shared[0]


def _resume(path: Path, network: nn.Module, identity: str) -> tuple[_Position, dict[str, Any] | None]:
    state = None
    if rank_and_count()[0] == 0 and path.exists():
        try:
            state = torch.load(path, "cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise InputError(f"{path}: this is no checkpoint of a LungDIR trainer.") from error
    if (state := _from_first_process(state)) is None:
        return _Position(), None
    if not isinstance(state, dict) or (state.get("version"), state.get("identity")) != (_CHECKPOINT_VERSION, identity):
        raise InputError(f"{path}: this checkpoint is of a run with other settings or data. Choose another folder.")
    network.load_state_dict(state["network"])
    return _Position(**state["at"]), state["optimiser"]
