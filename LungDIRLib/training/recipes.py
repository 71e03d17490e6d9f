"""How MJ-CNN is trained: the paper's recipe, and ours."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core import InputError, Transform
from ..networks.cascade import Architecture, Cascade, halved, warp_by
from ..networks.preprocessing import Preprocessing
from . import losses
from .examples import Dataset, Example
from .loop import Phase, Schedule
from .processes import rank_and_count
from .simulated import AUGMENTED, Simulation

_SCALE_WEIGHTS = {1: (1,), 2: (0.1, 0.9), 3: (0.05, 0.05, 0.9), 4: (0.03, 0.03, 0.04, 0.9)}


@dataclass(frozen=True)
class Recipe:
    """The settings for training MJ-CNN; by default the paper's."""

    architecture: Architecture
    preprocessing: Preprocessing
    first_scale_epochs: int = 100
    later_scale_epochs: int = 150
    joint_epochs: int = 150
    learning_rate: float = 1e-4
    anneal: bool = False
    smoothness: float = 3.0
    local: bool = False
    """Correlation in small windows within the lungs, and not over the whole image."""
    supervised: bool = False
    """Learn from the true field where there is one."""
    extremes_only: bool = True
    patch_mm: tuple[int, ...] = (200, 160, 200)
    batch: int = 1
    """Pairs in a step of one process."""
    trained_scales: int | None = None
    """If given, only so many of the coarsest scales learn."""
    simulation: Simulation = field(default_factory=Simulation)
    simulated_epoch_size: int = 300
    """Pairs."""
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0
    warm_up_steps: int = 50
    full_rate_share: float = 0
    gradient_norm: float = 1

    def __post_init__(self) -> None:
        if not 1 <= self.scales <= self.architecture.scales:
            raise InputError(f"{self.scales} scales cannot be trained: the network has {self.architecture.scales}.")

    @property
    def scales(self) -> int:
        """How many scales learn."""
        return self.architecture.scales if self.trained_scales is None else self.trained_scales

    def schedule(self, pairs: int, patience: int) -> Schedule:
        """The schedule for epochs of this many pairs, rounded up to whole batches."""
        rates = self.warm_up_steps, self.full_rate_share, self.gradient_norm
        return Schedule(-(-pairs // self.batch), self.learning_rate, self.anneal, patience, *rates)


PRESETS = {
    "paper": Recipe(Architecture(), Preprocessing()),
    "lungdir": Recipe(
        Architecture(scales=4, initial_width=32, residual_width=16, cost_volume=True, light=True, passes=2),
        Preprocessing(top=1, voxel_mm=2.5, lungs_only=True),
        first_scale_epochs=5,
        later_scale_epochs=5,
        joint_epochs=60,
        learning_rate=5e-4,
        anneal=True,
        smoothness=1.0,
        local=True,
        supervised=True,
        extremes_only=False,
    ),
}


SIMULATED_PRESETS = PRESETS | {
    "lungdir": replace(
        PRESETS["lungdir"],
        first_scale_epochs=0,
        later_scale_epochs=0,
        joint_epochs=55,
        learning_rate=1.5e-3,
        patch_mm=(240, 180, 240),
        batch=8,
        simulation=replace(AUGMENTED, bank=256, draws_per_pair=8),
        simulated_epoch_size=2400,
        betas=(0.9, 0.99),
        weight_decay=0.02,
        warm_up_steps=200,
        full_rate_share=0.3,
        gradient_norm=0.3,
    )
}
"""Endless pairs with known fields bear larger batches and a higher rate than a few real ones do."""


def preset(name: str, *, simulated: bool) -> Recipe:
    """The recipe of this name, for simulated pairs or for real ones."""
    return (SIMULATED_PRESETS if simulated else PRESETS)[name]


def phases(cascade: Cascade, recipe: Recipe, data: Dataset, *, bfloat16: bool) -> list[Phase]:
    """List MJ-CNN's training phases: each scale alone, with the coarser ones frozen; then all together."""
    processes = rank_and_count()[1]

    def phase(
        name: str, models: torch.nn.ModuleList, epochs: int, weights: Sequence[float], shown: int | None
    ) -> Phase:
        def loss(number: int) -> Tensor:
            step, process = divmod(number, processes)
            by_shape: dict[tuple[int, ...], list[Example]] = {}  # real pairs differ in size, and only equals stack
            for place in range(step * recipe.batch, (step + 1) * recipe.batch):
                example = data.draw(place * processes + process)
                by_shape.setdefault(example.grid.shape, []).append(example)
            parts = [len(same) * _loss(cascade, recipe, same, weights, bfloat16) for same in by_shape.values()]
            return torch.stack(parts).sum() / recipe.batch

        def validate(example: Example) -> float:
            if example.landmarks is None:
                return float(_loss(cascade, recipe, [example], weights, bfloat16))
            return landmark_error(cascade, example, shown)

        optimiser = partial(torch.optim.AdamW, betas=recipe.betas, weight_decay=recipe.weight_decay)
        return Phase(
            name, models, epochs, loss, lambda: float(np.mean([*map(validate, data.validation)])), optimiser, [*models]
        )

    epochs = [recipe.first_scale_epochs] + [recipe.later_scale_epochs] * (recipe.scales - 1)
    sequential = [
        phase(f"scale {n + 1}", cascade.models[n : n + 1], count, [0] * n + [1], n + 1)
        for n, count in enumerate(epochs)
    ]
    # With cost volumes no gradient passes between scales, so each answers for its own field in full.
    weights = [1 / recipe.scales] * recipe.scales if recipe.architecture.cost_volume else _SCALE_WEIGHTS[recipe.scales]
    return [*sequential, phase("joint", cascade.models[: recipe.scales], recipe.joint_epochs, weights, None)]


def _loss(
    cascade: Cascade, recipe: Recipe, examples: Sequence[Example], weights: Sequence[float], bfloat16: bool
) -> Tensor:
    """The mismatch after every pass, where a scale's passes share its weight, and the roughness of the last field."""
    targets, sources = torch.stack([e.target for e in examples]), torch.stack([e.source for e in examples])
    fields, architecture = cascade(targets, sources, len(weights), bfloat16=bfloat16), cascade.architecture
    known = _known_fields(examples, architecture) if recipe.supervised else None
    smoothness = recipe.smoothness * (1 if known is None else 0.1)
    total = smoothness * losses.roughness(fields[-1] / architecture.field_factor(len(weights) - 1))
    for scale, found in zip(architecture.pass_scales, fields, strict=False):
        if not weights[scale]:
            continue
        if known is None:
            warped = warp_by(sources, cascade.at_full_size(found, targets))
            mismatch = -torch.stack([_match(recipe, *both) for both in zip(examples, warped, strict=True)]).mean()
        else:
            weighted = known[architecture.field_factor(scale)]
            mismatch = losses.end_point_error(found, weighted[:, :3] / (weighted[:, 3:] + 1e-6), weighted[:, 3])
        total = total + weights[scale] / architecture.pass_scales.count(scale) * mismatch
    return total


def _known_fields(examples: Sequence[Example], architecture: Architecture) -> dict[int, Tensor] | None:
    """By factor, the true fields times their weights, and then those weights; None where the truth is not known."""
    parts = [torch.cat([e.truth * e.lungs, e.lungs[None]]) for e in examples if e.truth is not None]
    if not parts:
        return None
    known = {1: F.pad(torch.stack(parts), architecture.padding(examples[0].grid.shape))}
    for factor in architecture.factors[-2::-1]:
        known[factor] = halved(known[factor // 2])
    return known


def _match(recipe: Recipe, example: Example, warped: Tensor) -> Tensor:
    if recipe.local:
        return losses.local_correlation(example.target, warped, example.lungs)
    return losses.correlation(example.target, warped)


def landmark_error(cascade: Cascade, example: Example, scales: int | None = None) -> float:
    """Measure the cascade's mean error at an example's landmarks, in millimetres."""
    assert example.landmarks is not None
    field = cascade.at_full_size(cascade(example.target[None], example.source[None], scales)[-1], example.target)[0]
    transform = Transform(np.eye(4), field.cpu().numpy() * example.grid.spacing[:, None, None, None], example.grid)
    return float(np.linalg.norm(transform.map_points(example.landmarks[0]) - example.landmarks[1], axis=1).mean())
