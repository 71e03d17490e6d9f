"""`lungdir train`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from .printing import DONE, AddParser
from .register import add_device_option


def add_to(add_parser: AddParser) -> None:
    jobs = add_parser("train", help="train a network").add_subparsers(required=True, metavar="JOB")
    parser = jobs.add_parser("mjcnn", help="train MJ-CNN", description="Train MJ-CNN. Run it again to resume.")
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder with a subfolder of scans for each patient")
    add("-o", "--output", type=Path, metavar="DIR", required=True, help="for the weights, curves and checkpoint")
    add("--motion", type=Path, metavar="F", help="simulate pairs with this measured motion; DATA then has single scans")
    add("--preset", choices=("lungdir", "paper"), default="lungdir", help="default: lungdir")
    add(
        "--start-from",
        metavar="F|bundled",
        help="weights to go on from; they bring their architecture and preprocessing",
    )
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
        help="pairs in an epoch (default: all real pairs, or 300 simulated)",
    )
    add("--patch", type=_positive, nargs=3, metavar=("X", "Y", "Z"), help="mm of each simulated pair to train on")
    add("--learning-rate", type=float, metavar="R")
    add("--validation-patients", type=_positive, metavar="N", help="default: a seventh, those with landmarks first")
    add(
        "--patience", type=_positive, default=50, metavar="N", help="epochs without gain that end a phase (default: 50)"
    )
    add("--seed", type=_count, default=0)
    add("--mixed-precision", action=argparse.BooleanOptionalAction, help="bfloat16 (default: on GPUs that have it)")
    add_device_option(parser)
    parser.set_defaults(run=run_mjcnn)

    parser = jobs.add_parser("pack", help="pack single scans into one small file, for --motion on another machine")
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("-o", "--output", type=Path, metavar="PACK.npz", required=True)
    parser.set_defaults(run=run_pack)


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of {least} or more")
    return int(text)


def _positive(text: str) -> int:
    return _count(text, 1)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def run_mjcnn(options: argparse.Namespace) -> int:
    import torch

    from ..networks.weights import load_model
    from ..training.mjcnn import train_mjcnn
    from ..training.recipes import PRESETS

    recipe, start = PRESETS[options.preset], None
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
        start = load_model(None if options.start_from == "bundled" else Path(options.start_from), torch.device("cpu"))
        recipe = replace(recipe, architecture=start.cascade.architecture, preprocessing=start.preprocessing)
    if options.learning_rate is not None and not 0 < options.learning_rate <= 1:
        raise InputError(f"The learning rate is {options.learning_rate}, and must be above 0 and at most 1.")
    first, later, joint = options.epochs or (None, None, None)
    try:
        recipe = replace(
            recipe,
            architecture=replace(recipe.architecture, **layers),
            preprocessing=replace(recipe.preprocessing, **sizes),
            **_given(first_scale_epochs=first, later_scale_epochs=later, joint_epochs=joint),
            **_given(learning_rate=options.learning_rate, patch_mm=options.patch and tuple(options.patch)),
        )
    except ValueError as error:
        raise InputError(
            f"Widths go up to 256, shapes from 8 to 512 and voxels from 1 to 16 mm; there is {error}"
        ) from error
    weights = train_mjcnn(
        options.data,
        options.output,
        recipe,
        motion=options.motion,
        start=start,
        held_out=options.validation_patients,
        epoch_size=options.epoch_size,
        patience=options.patience,
        seed=options.seed,
        device=options.device,
        mixed_precision=options.mixed_precision,
    )
    print(f"Weights written to {weights}")
    return DONE


def run_pack(options: argparse.Namespace) -> int:
    from ..training.patients import pack

    if options.output.suffix != ".npz" or options.output.exists() or not options.output.parent.is_dir():
        raise InputError(f"{options.output}: the pack must be a new .npz file in an existing folder.")
    pack(options.data, options.output)
    print(f"Pack written to {options.output}")
    return DONE
