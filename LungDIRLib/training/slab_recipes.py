"""How GDL-FIRE4D is trained: the paper's recipe, and ours."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core import Transform
from ..networks.slab_network import Autoencoder, SlabArchitecture, SlabNetwork
from ..networks.slab_prediction import run_passes
from ..networks.slab_preprocessing import SlabPreprocessing
from .checkpoints import migrated_recipe, version_1_description
from .examples import Dataset, Example
from .loop import Phase
from .simulated import AUGMENTED, Simulation
from .slabs import Batch, Sampling, Slabs

_BATCHES_FOR_Z_SCORES = 60
_NADAM = partial(torch.optim.NAdam, foreach=True)
_LEAST_SD = 0.1  # voxels; where the training set never moved, a z-score would be all noise


@dataclass(frozen=True)
class SlabRecipe:
    """The settings for training GDL-FIRE4D; by default the paper's.

    The paper gives no batch size, rate or number of epochs, so those are ours.
    """

    architecture: SlabArchitecture = field(default_factory=SlabArchitecture)
    preprocessing: SlabPreprocessing = field(default_factory=SlabPreprocessing)
    sampling: Sampling = field(default_factory=Sampling)
    reference: str | None = "20"
    """The phase that is the fixed image for all the others. Without it, every ordered pair of phases is used."""
    validation_share: float = 0.15
    validation_pairs: int = 20
    epoch_size: int = 1000
    """Batches."""
    autoencoder_epochs: int = 10
    epochs: int = 100
    learning_rate: float = 2e-4
    anneal: bool = False
    balanced: bool = False
    """Count only the lungs, and weigh a slab by the inverse of its motion, so that small misses still teach."""
    simulation: Simulation = field(default_factory=Simulation)


SLAB_PRESETS = {
    "paper": SlabRecipe(),
    "lungdir": SlabRecipe(
        SlabArchitecture(
            encoder=(8, 8, 16, 32),
            blocks=(2, 3, 1),
            a=(16, 16, 16, 16, 16, 32),
            b=(16, 32, 32, 32),
            c=(16, 32, 32, 32),
            decoder=(16, 16, 8, 8),
            head=(8, 8),
            hints=True,
            coarse_passes=2,
            over_relaxation=1.2,
            samples=3,
            smoothing_mm=6,
        ),
        SlabPreprocessing(low_hu=-1000, high_hu=-200, lungs_only=True, pixels=None),
        Sampling(runs=4, run_length=2, steps_per_pair=40, residual_share=0.6, coarse_share=0.35),
        reference=None,
        validation_pairs=4,
        autoencoder_epochs=1,
        epochs=18,
        learning_rate=3e-3,
        anneal=True,
        balanced=True,
        simulation=AUGMENTED,
    ),
}


def recipe_as_begun(folder: Path, recipe: SlabRecipe) -> SlabRecipe:
    """The recipe that the same command had, if a checkpoint of version 1 is resumed in `folder`."""
    begun = version_1_description(folder)
    return recipe if begun is None else migrated_recipe(recipe, SLAB_PRESETS["lungdir"], begun["recipe"], folder)


def _autocast(batch: Batch, bfloat16: bool) -> torch.autocast:
    """On a CPU, bfloat16 convolutions over a few pixels cannot be trusted."""
    return torch.autocast(batch.target.device.type, torch.bfloat16, bfloat16 and min(batch.target.shape[2:]) >= 64)


def autoencoder_phase(network: Autoencoder, recipe: SlabRecipe, slabs: Slabs, *, bfloat16: bool) -> Phase:
    """Make the phase in which the autoencoder learns to rebuild slabs."""

    def loss(batch: Batch, side: int, *, training: bool) -> Tensor:
        shown = (batch.target, batch.source)[side % 2]
        with _autocast(batch, bfloat16):
            rebuilt = network.train(training)(shown)
        return (rebuilt.float() - shown).square().mean()

    return Phase(
        "autoencoder",
        network,
        recipe.autoencoder_epochs,
        lambda number: loss(slabs.batch(number), number, training=True),
        lambda: float(np.mean([float(loss(batch, 0, training=False)) for batch in slabs.validation()])),
        _NADAM,
    )


def set_z_scores(network: SlabNetwork, slabs: Slabs) -> None:
    """Set the network's mean and SD of each component from training slabs: for each pixel, or over the region."""
    sums = network.mean.new_zeros(3, *network.mean.shape)
    for batch in map(slabs.batch, range(_BATCHES_FOR_Z_SCORES)):
        weight = batch.region if network.mean.numel() == 3 else torch.ones_like(batch.region)
        for power, total in enumerate(sums):
            total += (weight * batch.field**power).sum_to_size(total.shape)
    mean, square = sums[1:] / sums[0]
    network.mean.copy_(mean)
    network.sd.copy_((square - mean**2).clamp_(min=_LEAST_SD**2).sqrt_())


def student_phase(
    network: SlabNetwork, recipe: SlabRecipe, data: Dataset, slabs: Slabs, seed: int, *, bfloat16: bool
) -> Phase:
    """Make the phase in which the slab network learns the dataset's fields, with its encoder frozen."""

    def loss(number: int) -> Tensor:
        batch = slabs.batch(number)
        generator = torch.Generator(batch.target.device).manual_seed(seed << 32 | number)
        network.train().encoder.eval()
        with _autocast(batch, bfloat16):
            answer = network(batch.target, batch.source, generator)[0]
        misses = (answer.float().contiguous() - (batch.field - network.mean) / network.sd).square()
        if not recipe.balanced:
            return misses.mean()
        area = batch.region.sum((1, 2, 3), keepdim=True) + 1
        motion = ((batch.field.square() * batch.region).sum((1, 2, 3), keepdim=True) / area).sqrt()
        return (misses * (batch.region / (0.5 + motion))).sum() / area.sum()

    def validate() -> float:
        return float(np.mean([field_error(network, recipe.preprocessing, example) for example in data.validation]))

    learning = (part for part in network.children() if part is not network.encoder)
    return Phase("GDL-FIRE4D", torch.nn.ModuleList(learning), recipe.epochs, loss, validate, _NADAM)


def field_error(network: SlabNetwork, preprocessing: SlabPreprocessing, example: Example) -> float:
    """Measure the mean error at the example's points after all passes, in millimetres, without dropout."""
    assert example.landmarks is not None
    moved, _, grid = run_passes(
        network, preprocessing, example.target, example.source, example.lungs, example.grid, None
    )
    landed = Transform(np.eye(4), moved.cpu().numpy(), grid).map_points(example.landmarks[0])
    return float(np.linalg.norm(landed - example.landmarks[1], axis=1).mean())
