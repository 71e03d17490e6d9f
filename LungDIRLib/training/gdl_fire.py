"""Train GDL-FIRE4D. `python -m LungDIRLib.training.gdl_fire` is `lungdir train gdl-fire`; torchrun can start either."""

from pathlib import Path

import torch

from ..core import InputError
from ..networks.slab_network import SlabNetwork
from ..networks.weights import AutoencoderModel, SlabModel
from . import autoencoder
from .loop import Schedule
from .processes import process_group
from .runs import describe_run, require_run, run_as_command, train_and_write, uses_bfloat16
from .slab_recipes import SlabRecipe, recipe_as_begun, set_z_scores, student_phase
from .slabs import Slabs
from .teacher_dataset import DatasetConfig, slab_dataset


def train_gdl_fire(
    config: DatasetConfig,
    folder: Path,
    recipe: SlabRecipe,
    *,
    start: SlabModel | AutoencoderModel | None = None,
    patience: int = 50,
    seed: int = 0,
    device: str = "auto",
    mixed_precision: bool | None = None,
) -> Path:
    """Train GDL-FIRE4D, and return its weights file.

    Without a `start`, an autoencoder is pre-trained first. Run again to resume.
    """
    weights, pretraining = folder / "gdl-fire.safetensors", folder / "autoencoder"
    if (config.fields is None) == (config.motion is None):
        raise InputError("GDL-FIRE4D learns from either a teacher's fields (--fields) or simulated motion (--motion).")
    require_run(weights, recipe.epochs)
    if start is None:
        require_run(pretraining / autoencoder.WEIGHTS_NAME, recipe.autoencoder_epochs)
    elif (start.network.architecture.encoder, start.preprocessing) != (
        recipe.architecture.encoder,
        recipe.preprocessing,
    ):
        raise InputError("The starting weights have another encoder or preprocessing than this preset.")
    with process_group(device) as chosen:
        recipe = recipe_as_begun(pretraining if start is None else folder, recipe)
        with torch.no_grad():
            dataset = slab_dataset(config, recipe, seed, chosen)
        bfloat16 = uses_bfloat16(mixed_precision, chosen)
        start = start or autoencoder.pretrain(dataset, pretraining, recipe, patience, seed, chosen, bfloat16=bfloat16)
        torch.manual_seed(seed)
        network = SlabNetwork(recipe.architecture, recipe.preprocessing.pixels).to(chosen)
        slabs = Slabs(dataset, recipe.preprocessing, recipe.sampling, seed)
        if isinstance(start, SlabModel):
            network.load_state_dict(start.network.state_dict())
        else:
            network.encoder.load_state_dict(start.network.encoder.state_dict())
            set_z_scores(network, slabs)
        schedule = Schedule(recipe.epoch_size, recipe.learning_rate, recipe.anneal, patience)
        model = SlabModel(
            network, recipe.preprocessing, describe_run(dataset.description, recipe, schedule, seed, start)
        )
        phase = student_phase(network, recipe, dataset, slabs, seed, bfloat16=bfloat16)
        answer = "true" if config.motion else "teacher's"
        train_and_write(model, [phase], schedule, weights, f"mean distance from the {answer} field in mm")
    return weights


if __name__ == "__main__":
    run_as_command("gdl-fire")
