"""Pre-train GDL-FIRE4D's CT autoencoder. `python -m LungDIRLib.training.autoencoder` is `lungdir train autoencoder`."""

from dataclasses import replace
from pathlib import Path

import torch

from ..networks.slab_network import Autoencoder
from ..networks.weights import AutoencoderModel
from .examples import Dataset
from .loop import Schedule
from .processes import process_group
from .runs import describe_run, require_run, run_as_command, train_and_write, uses_bfloat16
from .slab_recipes import SlabRecipe, autoencoder_phase, recipe_as_begun
from .slabs import Slabs
from .teacher_dataset import DatasetConfig, slab_dataset

WEIGHTS_NAME = "autoencoder.safetensors"


def train_autoencoder(
    config: DatasetConfig,
    folder: Path,
    recipe: SlabRecipe,
    *,
    patience: int = 50,
    seed: int = 0,
    device: str = "auto",
    mixed_precision: bool | None = None,
) -> Path:
    """Train the autoencoder, and return its weights file. Run again with the same arguments to resume."""
    require_run(folder / WEIGHTS_NAME, recipe.autoencoder_epochs)
    with process_group(device) as chosen:
        recipe = recipe_as_begun(folder, recipe)
        with torch.no_grad():
            dataset = slab_dataset(replace(config, fields=None), recipe, seed, chosen)
        pretrain(dataset, folder, recipe, patience, seed, chosen, bfloat16=uses_bfloat16(mixed_precision, chosen))
    return folder / WEIGHTS_NAME


def pretrain(
    dataset: Dataset,
    folder: Path,
    recipe: SlabRecipe,
    patience: int,
    seed: int,
    device: torch.device,
    *,
    bfloat16: bool,
) -> AutoencoderModel:
    """Train an autoencoder on a dataset's slabs, write its weights to `folder`, and return it."""
    torch.manual_seed(seed)
    network = Autoencoder(recipe.architecture).to(device)
    schedule = Schedule(recipe.epoch_size, recipe.learning_rate, recipe.anneal, patience)
    run = describe_run(dataset.description, recipe, schedule, seed, None)
    model = AutoencoderModel(network, recipe.preprocessing, run)
    slabs = Slabs(dataset, recipe.preprocessing, replace(recipe.sampling, residual_share=0), seed)
    phase = autoencoder_phase(network, recipe, slabs, bfloat16=bfloat16)
    train_and_write(model, [phase], schedule, folder / WEIGHTS_NAME, "the mean squared error of rebuilt slabs")
    return model


if __name__ == "__main__":
    run_as_command("autoencoder")
