"""How MJ-CNN is trained: the paper's recipe, and ours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..geometry import Transform
from ..networks.cascade import Architecture, Cascade, warp_by
from ..networks.preprocessing import Preprocessing
from . import losses
from .examples import Dataset, Example
from .loop import Phase

_SCALE_WEIGHTS = {2: (0.1, 0.9), 3: (0.05, 0.05, 0.9), 4: (0.03, 0.03, 0.04, 0.9)}


@dataclass(frozen=True)
class Recipe:
    """With its defaults, the paper's."""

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


def phases(cascade: Cascade, recipe: Recipe, data: Dataset, seed: int, *, bfloat16: bool) -> list[Phase]:
    """Each scale alone, with the coarser ones frozen; then all together."""

    def phase(name: str, trained: torch.nn.Module, epochs: int, weights: Sequence[float]) -> Phase:
        def loss(example: Example) -> Tensor:
            fields = cascade(example.target[None], example.source[None], len(weights), bfloat16=bfloat16)
            scales = recipe.architecture.pass_scales
            passes = ((weights[n] / scales.count(n), u[0]) for n, u in zip(scales, fields, strict=False))
            parts = (w * _mismatch(cascade, recipe, example, u) for w, u in passes if w)
            smoothness = recipe.smoothness * (0.1 if recipe.supervised and example.truth is not None else 1)
            return smoothness * losses.roughness(cascade.at_full_size(fields[-1], example.target)[0]) + sum(parts)

        def validate(example: Example) -> float:
            if example.landmarks is None:
                return float(loss(example))
            return landmark_error(cascade, example, len(weights))

        return Phase(
            name,
            trained,
            epochs,
            lambda number: loss(data.draw(seed, number)),
            lambda: float(np.mean([validate(example) for example in data.validation])),
        )

    sequential = [
        phase(f"scale {n + 1}", model, recipe.later_scale_epochs if n else recipe.first_scale_epochs, [0] * n + [1])
        for n, model in enumerate(cascade.models)
    ]
    # With cost volumes no gradient passes between scales, so each answers for its own field in full.
    scales = recipe.architecture.scales
    weights = [1 / scales] * scales if recipe.architecture.cost_volume else _SCALE_WEIGHTS[scales]
    return [*sequential, phase("joint", cascade, recipe.joint_epochs, weights)]


def _mismatch(cascade: Cascade, recipe: Recipe, example: Example, field: Tensor) -> Tensor:
    if recipe.supervised and example.truth is not None:
        known = torch.cat([example.truth * example.lungs, example.lungs[None]])
        if (factor := round(len(example.target) / field.shape[1])) > 1:
            known = F.avg_pool3d(known, factor, ceil_mode=True)
        x, y, z = map(min, known.shape[1:], field.shape[1:])
        known, field = known[:, :x, :y, :z], field[:, :x, :y, :z]
        return losses.end_point_error(field, known[:3] / (known[3] + 1e-6), known[3])
    warped = warp_by(example.source[None], cascade.at_full_size(field[None], example.target))[0]
    if recipe.local:
        return -losses.local_correlation(example.target, warped, example.lungs)
    return -losses.correlation(example.target, warped)


def landmark_error(cascade: Cascade, example: Example, scales: int | None = None) -> float:
    """The mean, in millimetres."""
    assert example.landmarks is not None
    field = cascade.at_full_size(cascade(example.target[None], example.source[None], scales)[-1], example.target)[0]
    transform = Transform(np.eye(4), field.cpu().numpy() * example.grid.spacing[:, None, None, None], example.grid)
    return float(np.linalg.norm(transform.map_points(example.landmarks[0]) - example.landmarks[1], axis=1).mean())
