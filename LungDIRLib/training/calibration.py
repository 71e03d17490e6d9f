"""Fit the error map to simulated pairs: `python -m LungDIRLib.training.calibration SCANS MOTION -o MODEL.json`."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..anatomy.thorax import find_thorax
from ..core import Array, InputError, Transform
from ..fields.inversion import invert
from ..fields.sampling import as_tensor, sample
from ..fields.separable import blur
from ..quality.error_model import FORMAT, FORMAT_VERSION, ErrorModel, levels
from ..registration.error_map import evidence_for
from ..registration.pipeline import register_volumes
from ..registration.reruns import register_in_reverse
from ..tools.simulation.breathing import Anatomy
from ..tools.simulation.faults import with_bump
from ..tools.simulation.motion import read_motion
from .hard_pairs import KINDS, hard_pair
from .patients import read_single_scans

_PAIRS_A_PATIENT, _TERMS, _STEPS, _RIDGE = 3, 3, 400, 1e-3
_EITHER_WAY = ("lung", "cavity")  # more of any other evidence may only raise the error, which keeps the fit sane


@dataclass(frozen=True, eq=False)
class Sample:
    """The evidence and the true error of one transform of one pair, at scattered points."""

    evidence: dict[str, Tensor]
    error_mm: Tensor


def samples(scans: Path, motion: Path, device: torch.device) -> Iterator[Sample]:
    """Simulate and register pairs from each scan, and yield a sample for each good or spoiled transform."""
    patterns = read_motion(motion)
    for patient, scan in enumerate(read_single_scans(scans)):
        anatomy = Anatomy.of(find_thorax(scan, device))
        for number in range(_PAIRS_A_PATIENT * patient, _PAIRS_A_PATIENT * (patient + 1)):
            case = hard_pair(anatomy, patterns, KINDS[number % len(KINDS)], np.random.default_rng(number))
            auto, network = (
                register_volumes(
                    *case.scans, method=method, fixed_mask=case.masks[0], moving_mask=case.masks[1], device=str(device)
                )
                for method in ("auto", "mjcnn")
            )
            rival = invert(register_in_reverse(auto.pair), device)
            spoilt = spoiled(auto.fixed_to_moving, case.fixed_points, number)
            for transform in (auto.fixed_to_moving, network.fixed_to_moving, spoilt):
                evidence, grid = evidence_for(auto.pair, transform, rival)
                points = as_tensor(case.fixed_points.T, device)
                misses = np.linalg.norm(transform.map_points(case.fixed_points) - case.moving_points, axis=1)
                at_points = {name: sample(values, grid, points).cpu() for name, values in evidence.items()}
                yield Sample(at_points, torch.from_numpy(misses).float())


def spoiled(transform: Transform, places: Array, number: int) -> Transform:
    """Spoil a transform as other systems err: by not deforming, by smoothing over the slip, or here and there."""
    rng = np.random.default_rng([number, 1])
    if number % 6 == 0:
        return Transform.from_matrix(transform.rigid)
    if number % 6 == 3:
        smooth = blur(torch.from_numpy(transform.displacement), transform.grid, rng.uniform(6, 15))
        return replace(transform, displacement=smooth.numpy())
    for place in rng.choice(places, 12):
        transform = with_bump(transform, place, rng.normal(0, 3.5, 3), rng.uniform(8, 20))
    return transform


def fit(found: Sequence[Sample]) -> ErrorModel:
    """Fit the error model to samples.

    It uses the gamma likelihood, whose best prediction is the mean error, and which weighs relative misses alike.
    """
    rows = torch.cat([levels(one.evidence)[:, ::5] for one in found], 1).T
    errors, names = torch.cat([one.error_mm[::5] for one in found]), list(found[0].evidence)
    mean, spread = rows.mean(0), rows.std(0) + 1e-6
    rows, least = (rows - mean) / spread, torch.tensor([[-np.inf if name in _EITHER_WAY else 0] for name in names])
    start = torch.randn(len(names), _TERMS, generator=torch.Generator().manual_seed(0))
    powers, offsets = (0.05 + 0.05 * start).requires_grad_(), torch.full((_TERMS,), -1.0, requires_grad=True)
    optimiser = torch.optim.Adam([powers, offsets], betas=(0.9, 0.95))
    with torch.enable_grad():
        for step in range(_STEPS):
            optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / _STEPS)
            optimiser.zero_grad()
            logarithm = torch.logsumexp(rows @ powers + offsets, 1)
            ((errors / logarithm.exp() + logarithm).mean() + _RIDGE * powers.square().sum()).backward()
            optimiser.step()
            powers.data.clamp_(min=least)
    plain = powers.detach() / spread[:, None]
    table = dict(zip(names, plain.double().numpy().round(4).tolist(), strict=True))
    provenance = {"data": "simulated pairs only", "transforms": len(found), "points": len(errors)}
    return ErrorModel((offsets.detach() - mean @ plain).double().numpy().round(4).tolist(), table, provenance)


def model_json(model: ErrorModel) -> str:
    """Serialise an error model as the text of its file."""
    return json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION} | asdict(model), indent=1) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit the error map to simulated pairs.")
    parser.add_argument("scans", type=Path, metavar="SCANS", help="a folder with one chest CT for each patient")
    parser.add_argument("motion", type=Path, metavar="MOTION", help="measured motion, as for `lungdir train`")
    parser.add_argument("-o", "--output", type=Path, metavar="MODEL.json", required=True)
    options = parser.parse_args()
    if options.output.exists() or not options.output.parent.is_dir():
        parser.error(f"{options.output}: the model must be a new file in an existing folder.")
    try:
        measured = list(samples(options.scans, options.motion, torch.device("cpu")))
    except InputError as error:
        parser.error(str(error))
    if not measured:
        parser.error(f"{options.scans}: it holds no scans.")
    options.output.write_text(model_json(fit(measured)))
