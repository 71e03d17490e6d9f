"""The training loop: phases, validation, early stopping, and the learning rate."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ConstantLR, CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR
from tqdm import tqdm

from ..core import InputError
from .checkpoints import open_checkpoint, write_checkpoint
from .processes import from_first_process, rank_and_count
from .record import write_curves


@dataclass(frozen=True)
class Phase:
    """One stage of training: what learns, by which loss, and for how long."""

    name: str
    trained: nn.Module
    """The part of the network that learns; the rest is frozen."""
    epochs: int
    loss: Callable[[int], Tensor]
    """Of the batch with this running number."""
    validate: Callable[[], float]
    """Lower is better."""
    optimiser: Callable[..., Optimizer] = torch.optim.Adam
    clipped: Sequence[nn.Module] = ()
    """The parts whose gradients are clipped each on its own; by default, all that is trained is one part."""


@dataclass(frozen=True)
class Schedule:
    """The size of an epoch, the course of the learning rate, and when to stop early."""

    epoch_size: int
    """Batches, of all processes together."""
    learning_rate: float
    anneal: bool
    """Warm up, clip gradients, and let the rate fall to zero along a cosine within each phase."""
    patience: int
    """Epochs without a better validation figure, after which a phase ends."""
    warm_up_steps: int = 50
    full_rate_share: float = 0
    """The share of a phase that passes before the rate begins to fall."""
    gradient_norm: float = 1


@dataclass
class _Position:
    phase: int = 0
    epoch: int = 0
    examples: int = 0
    """The running number of the next batch."""
    best: float = math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


class _Loss(nn.Module):
    """A phase's loss as a module that holds the network, which is what DistributedDataParallel can wrap."""

    def __init__(self, network: nn.Module, phase: Phase) -> None:
        super().__init__()
        self.network, self.phase = network, phase

    def forward(self, number: int) -> Tensor:
        return self.phase.loss(number)


def train(
    network: nn.Module, phases: Sequence[Phase], schedule: Schedule, folder: Path, description: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Train `network` phase by phase, leave the last phase's best weights in it, and return a row for each epoch.

    A checkpoint in `folder` is resumed if its run has this `description`, and refused if not.
    """
    rank, processes = rank_and_count()
    checkpoint, steps = open_checkpoint(folder, description), math.ceil(schedule.epoch_size / processes)
    at = _Position(**checkpoint.get("at", {}))
    if "network" in checkpoint:
        network.load_state_dict(checkpoint["network"])
    while at.phase < len(phases):
        phase = phases[at.phase]
        network.requires_grad_(False).zero_grad()
        optimiser = phase.optimiser(phase.trained.requires_grad_(True).parameters(), schedule.learning_rate)
        scheduler = _scheduler(optimiser, schedule, phase.epochs * steps, at.epoch * steps)
        if at.epoch:
            optimiser.load_state_dict(optimiser.state_dict() | {"state": checkpoint["optimiser"]["state"]})
        loss_of = DistributedDataParallel(_Loss(network, phase)) if processes > 1 and phase.epochs else phase.loss
        quiet = rank > 0 or not phase.epochs
        with tqdm(desc=phase.name, total=phase.epochs, initial=at.epoch, unit="epoch", disable=quiet) as bar:
            while at.epoch < phase.epochs and at.epoch - at.best_epoch < schedule.patience:
                numbers = range(at.examples + rank, at.examples + steps * processes, processes)
                loss = _mean([_step(loss_of(number), phase, schedule, scheduler) for number in numbers])
                at.epoch, at.examples = at.epoch + 1, numbers.stop
                with torch.no_grad():
                    figure = from_first_process(phase.validate())
                if not math.isfinite(loss):
                    raise InputError(f"{folder}: training diverged in {phase.name}. Lower the learning rate.")
                if figure < at.best:
                    at.best, at.best_epoch, at.best_weights = figure, at.epoch, copy.deepcopy(network.state_dict())
                at.history.append({"phase": phase.name, "epoch": at.epoch, "loss": loss, "validation": figure})
                if rank == 0:
                    checkpoint |= {"at": vars(at), "network": network.state_dict(), "optimiser": optimiser.state_dict()}
                    write_checkpoint(folder, checkpoint)
                    write_curves(folder, at.history, plot=at.epoch % 10 == 0)
                bar.set_postfix(loss=loss, validation=figure, refresh=False)
                bar.update()
        if at.best_weights is not None:
            network.load_state_dict(at.best_weights)
        at = _Position(at.phase + 1, examples=at.examples, history=at.history)
    if rank == 0:
        write_curves(folder, at.history, plot=True)
    return at.history


def _scheduler(optimiser: Optimizer, schedule: Schedule, steps: int, done: int) -> LRScheduler:
    """The rates of a phase of `steps`, wound on by the steps that are `done`."""
    scheduler: LRScheduler = ConstantLR(optimiser, factor=1)
    if schedule.anneal:
        warm_up = max(1, min(schedule.warm_up_steps, steps // 4))
        falls_from = max(warm_up, round(schedule.full_rate_share * steps))
        rising = LinearLR(optimiser, 1 / (warm_up + 1), total_iters=warm_up)
        falling = CosineAnnealingLR(optimiser, max(1, steps - falls_from))
        scheduler = SequentialLR(optimiser, [rising, falling], [falls_from])
    optimiser.step()  # without gradients this changes nothing, and a scheduler warns if it is stepped first
    for _ in range(done):
        scheduler.step()
    return scheduler


def _step(loss: Tensor, phase: Phase, schedule: Schedule, scheduler: LRScheduler) -> Tensor:
    loss.backward()
    if schedule.anneal:
        for part in phase.clipped or [phase.trained]:
            nn.utils.clip_grad_norm_(part.parameters(), schedule.gradient_norm)
    scheduler.optimizer.step()
    scheduler.optimizer.zero_grad()
    scheduler.step()
    return loss.detach()


def _mean(losses: list[Tensor]) -> float:
    """Over all processes."""
    mean = torch.stack(losses).mean()
    if dist.is_initialized():
        dist.all_reduce(mean)
    return float(mean) / rank_and_count()[1]
