"""`lungdir train`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core import InputError
from ..core.methods import TEACHERS
from .options import AddParser, add_shared
from .printing import DONE, progress_bar

if TYPE_CHECKING:
    from ..networks.weights import AutoencoderModel, SlabModel
    from ..training.simulated import Simulation
    from ..training.slab_recipes import SlabRecipe

_PATIENTS = "a folder with a subfolder of scans for each patient"


def add_to(add_parser: AddParser) -> None:
    """Add the command, and one below it for each trainer."""
    jobs = add_parser("train", help="train a network").add_subparsers(required=True, metavar="JOB")
    _add_mjcnn(_trainer(jobs.add_parser, "mjcnn", "MJ-CNN"))
    _add_gdl_fire(_slab_trainer(jobs.add_parser, "gdl-fire", "GDL-FIRE4D"))
    _slab_trainer(jobs.add_parser, "autoencoder", "GDL-FIRE4D's CT autoencoder").set_defaults(run=run_autoencoder)
    _add_teacher(jobs.add_parser("teacher", help="make the fields that GDL-FIRE4D learns from"))

    parser = jobs.add_parser("pack", help="pack single scans into one small file, for --motion on another machine")
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("-o", "--output", type=Path, metavar="PACK.npz", required=True)
    parser.set_defaults(run=run_pack)


def _add_preset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", choices=("lungdir", "paper"), default="lungdir", help="default: lungdir")


def _add_reference(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reference", metavar="PHASE", help="the fixed scan of every pair (default: 20 for paper, else all pairs)"
    )


def _trainer(add_parser: AddParser, name: str, title: str) -> argparse.ArgumentParser:
    parser = add_parser(name, help=f"train {title}", description=f"Train {title}. Run it again to resume.")
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=_PATIENTS)
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="for the weights, curves and checkpoint")
    add("--motion", type=Path, metavar="F", help="simulate pairs with this measured motion; DATA then has single scans")
    _add_preset(parser)
    add("--learning-rate", type=float, metavar="R")
    add("--validation-patients", type=_positive, metavar="N", help="default: about 15 %%")
    add(
        "--patience", type=_positive, default=50, metavar="N", help="epochs without gain that end a phase (default: 50)"
    )
    add("--seed", type=_count, default=0)
    add("--mixed-precision", action=argparse.BooleanOptionalAction, help="bfloat16 (default: on GPUs that have it)")
    add_shared(parser, "--device")
    add = parser.add_argument_group("with --motion").add_argument
    add("--patch", type=_positive, nargs=3, metavar=("X", "Y", "Z"), help="mm of each simulated pair to train on")
    add("--workers", type=_count, metavar="N", help="processes that simulate (default: the spare cores beside a GPU)")
    add("--deep-breaths", type=float, metavar="SHARE", help="the share of breaths of 30 to 80 mm (lungdir: 0.4)")
    add("--alignment-errors", action=argparse.BooleanOptionalAction, help="shift the moving scan (lungdir: on)")
    add("--repaint", action=argparse.BooleanOptionalAction, help="vary fine motion and each scan's look (lungdir: on)")
    return parser


def _add_start(add: Any) -> None:
    add(
        "--start-from",
        metavar="F|bundled",
        help="weights to go on from; they bring their architecture and preprocessing",
    )


def _add_mjcnn(parser: argparse.ArgumentParser) -> None:
    _add_start(add := parser.add_argument)
    add("--scales", type=int, choices=(2, 3, 4))
    add("--base-model", choices=("two-step", "unet"))
    add("--widths", type=_positive, nargs=2, metavar=("INITIAL", "RESIDUAL"), help="filters in the first layer")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--shape", type=_positive, nargs=3, metavar=("X", "Y", "Z"), help="voxels across the lungs")
    sizes.add_argument("--voxel", type=float, metavar="MM", help="the size of the network's voxels")
    add(
        "--epochs",
        type=_count,
        nargs=3,
        metavar=("FIRST", "LATER", "JOINT"),
        help="for scale 1, each later one, and all",
    )
    add(
        "--epoch-size",
        type=_positive,
        metavar="N",
        help="pairs in an epoch (default: all real pairs, or 2400 simulated; 300 for paper)",
    )
    add("--batch", type=_positive, metavar="N", help="pairs in a step (default: 8 for lungdir with --motion, else 1)")
    add("--bank", type=_positive, metavar="N", help="simulated pairs kept to draw from, of 9 MB each (lungdir: 256)")
    add("--train-scales", type=_positive, metavar="N", help="train only the N coarsest scales, which costs far less")
    parser.set_defaults(run=run_mjcnn)


def _slab_trainer(add_parser: AddParser, name: str, title: str) -> argparse.ArgumentParser:
    _add_reference(parser := _trainer(add_parser, name, title))
    parser.add_argument("--voxel", type=float, metavar="MM", help="the size of the network's voxels (default: 2)")
    parser.add_argument("--epochs", type=_count, metavar="N")
    parser.add_argument("--epoch-size", type=_positive, metavar="N", help="batches in an epoch (default: 1000)")
    parser.add_argument("--batch", type=_positive, metavar="N", help="places that a batch takes its slabs from")
    return parser


def _add_gdl_fire(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fields", type=Path, metavar="DIR", help="a teacher's fields: PATIENT/FIXED_to_MOVING.nrrd")
    parser.add_argument("--passes", type=int, choices=(1, 2, 3, 4), help="of the cascade, when predicting (default: 4)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--autoencoder", type=Path, metavar="F", help="from `lungdir train autoencoder` (default: train one first)")
    _add_start(add)
    parser.set_defaults(run=run_gdl_fire)


def _add_teacher(parser: argparse.ArgumentParser) -> None:
    parser.description = "Register each patient's pairs with a teacher. Fields that are already there are kept."
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help=_PATIENTS)
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="the folder of fields")
    meanings = "; ".join(f"{name}: {meaning}" for name, meaning in TEACHERS.items())
    add("--teacher", choices=TEACHERS, default="lungdir", help=f"{meanings} (default: lungdir)")
    add("--voxel", type=float, default=2, metavar="MM", help="the voxels that outside teachers are given (default: 2)")
    _add_preset(parser)
    _add_reference(parser)
    add_shared(parser, "--device")
    parser.set_defaults(run=run_teacher)


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of {least} or more")
    return int(text)


def _positive(text: str) -> int:
    return _count(text, 1)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _learning_rate(options: argparse.Namespace) -> float | None:
    if options.learning_rate is not None and not 0 < options.learning_rate <= 1:
        raise InputError(f"The learning rate is {options.learning_rate}, and must be above 0 and at most 1.")
    return options.learning_rate


def _simulation(options: argparse.Namespace, usual: "Simulation", bank: int | None = None) -> "Simulation":
    changes = _given(
        deep_share=options.deep_breaths, alignment_errors=options.alignment_errors, repaint=options.repaint, bank=bank
    )
    if options.motion is None and (changes or options.workers):
        raise InputError("--deep-breaths, --alignment-errors, --repaint, --bank and --workers need --motion.")
    return replace(usual, **changes)


def _run_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("patience", "seed", "device", "mixed_precision")}


def _start_path(options: argparse.Namespace) -> Path | None:
    return None if options.start_from == "bundled" else Path(options.start_from)


def run_mjcnn(options: argparse.Namespace) -> int:
    """Train the MJ-CNN cascade."""
    import torch

    from ..networks.weights import load_model
    from ..training.mjcnn import train_mjcnn
    from ..training.recipes import preset

    recipe, start = preset(options.preset, simulated=options.motion is not None), None
    initial, residual = options.widths or (None, None)
    layers = _given(
        scales=options.scales, base_model=options.base_model, initial_width=initial, residual_width=residual
    )
    sizes = {"shape": tuple(options.shape), "voxel_mm": None} if options.shape else _given(voxel_mm=options.voxel)
    if options.start_from:
        if layers:
            raise InputError(
                "--start-from brings its own architecture, so leave out --scales, --base-model and --widths."
            )
        start = load_model(_start_path(options), torch.device("cpu"))
        recipe = replace(recipe, architecture=start.cascade.architecture, preprocessing=start.preprocessing)
    first, later, joint = options.epochs or (None, None, None)
    try:
        recipe = replace(
            recipe,
            architecture=replace(recipe.architecture, **layers),
            preprocessing=replace(recipe.preprocessing, **sizes),
            **_given(first_scale_epochs=first, later_scale_epochs=later, joint_epochs=joint),
            **_given(learning_rate=_learning_rate(options), patch_mm=options.patch and tuple(options.patch)),
        )
    except ValueError as error:
        raise InputError(
            f"Widths go up to 256, shapes from 8 to 512 and voxels from 1 to 16 mm; there is {error}"
        ) from error
    simulation = _simulation(options, recipe.simulation, options.bank)
    recipe = replace(recipe, simulation=simulation, **_given(batch=options.batch, trained_scales=options.train_scales))
    weights = train_mjcnn(
        options.data,
        options.output,
        recipe,
        motion=options.motion,
        start=start,
        held_out=options.validation_patients,
        epoch_size=options.epoch_size,
        workers=options.workers,
        **_run_options(options),
    )
    print(f"Weights written to {weights}")
    return DONE


def _slab_recipe(
    options: argparse.Namespace, start: "SlabModel | AutoencoderModel | None", **epochs: Any
) -> "SlabRecipe":
    from ..training.slab_recipes import SLAB_PRESETS

    recipe = SLAB_PRESETS[options.preset]
    if start is not None:
        recipe = replace(recipe, architecture=start.network.architecture, preprocessing=start.preprocessing)
    try:
        preprocessing = recipe.preprocessing.with_voxels(options.voxel)
    except ValueError as error:
        raise InputError(f"Voxels go from 1 to 16 mm, and slabs to 512 pixels; there is {error}") from error
    if options.patch and min(options.patch) < 16 * (voxel_mm := preprocessing.voxel_mm or 0):
        raise InputError(f"--patch must be at least 16 voxels, or {16 * voxel_mm:g} mm, each way.")
    sampling = replace(recipe.sampling, **_given(runs=options.batch, patch_mm=options.patch and tuple(options.patch)))
    changes = _given(reference=options.reference, epoch_size=options.epoch_size, learning_rate=_learning_rate(options))
    changes["simulation"] = _simulation(options, recipe.simulation)
    return replace(recipe, preprocessing=preprocessing, sampling=sampling, **changes, **_given(**epochs))


def run_autoencoder(options: argparse.Namespace) -> int:
    """Train GDL-FIRE4D's autoencoder."""
    from ..training.autoencoder import train_autoencoder
    from ..training.teacher_dataset import DatasetConfig

    lessons = DatasetConfig(options.data, None, options.motion, options.validation_patients, options.workers)
    recipe = _slab_recipe(options, None, autoencoder_epochs=options.epochs)
    print(f"Weights written to {train_autoencoder(lessons, options.output, recipe, **_run_options(options))}")
    return DONE


def run_gdl_fire(options: argparse.Namespace) -> int:
    """Train GDL-FIRE4D."""
    import torch

    from ..networks.weights import load_autoencoder, load_slab_model
    from ..training.gdl_fire import train_gdl_fire
    from ..training.teacher_dataset import DatasetConfig

    start: SlabModel | AutoencoderModel | None = None
    if options.start_from:
        start = load_slab_model(_start_path(options), torch.device("cpu"))
    elif options.autoencoder:
        start = load_autoencoder(options.autoencoder, torch.device("cpu"))
    lessons = DatasetConfig(options.data, options.fields, options.motion, options.validation_patients, options.workers)
    recipe = _slab_recipe(options, start, epochs=options.epochs)
    recipe = replace(recipe, architecture=replace(recipe.architecture, **_given(passes=options.passes)))
    print(f"Weights written to {train_gdl_fire(lessons, options.output, recipe, start=start, **_run_options(options))}")
    return DONE


def run_teacher(options: argparse.Namespace) -> int:
    """Have a teacher register the pairs that GDL-FIRE4D learns from."""
    from ..training.slab_recipes import SLAB_PRESETS
    from ..training.teacher import write_teacher_fields

    with progress_bar() as progress:
        made = write_teacher_fields(
            options.data,
            options.output,
            options.teacher,
            reference=options.reference or SLAB_PRESETS[options.preset].reference,
            voxel_mm=options.voxel,
            device=options.device,
            progress=progress,
        )
    print(f"{len(made)} new field(s) written to {options.output}")
    return DONE


def run_pack(options: argparse.Namespace) -> int:
    """Pack scans for training."""
    from ..training.patients import pack

    if options.output.suffix != ".npz" or options.output.exists() or not options.output.parent.is_dir():
        raise InputError(f"{options.output}: the pack must be a new .npz file in an existing folder.")
    pack(options.data, options.output)
    print(f"Pack written to {options.output}")
    return DONE
