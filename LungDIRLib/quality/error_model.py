"""From evidence to millimetres: a sum of a few power laws, fitted to simulated pairs by `training.calibration`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core import InputError

BUNDLED = Path(__file__).with_name("error_model.json")
FORMAT, FORMAT_VERSION = "lungdir-error-model", 1
_FRACTIONS = ("unseen", "lung", "cavity", "pleura")
_NEGLIGIBLE = {"mismatch": 0.03, "mismatch_wide": 0.03, "roughness": 0.03, "strain": 0.05, "motion": 2}


def levels(evidence: Mapping[str, Tensor]) -> Tensor:
    """Stack the evidence for the model, a row for each kind: fractions as they are, and logarithms of all else."""
    return torch.stack(
        [
            values if name in _FRACTIONS else values.clamp(min=0).add_(_NEGLIGIBLE.get(name, 0.1)).log_()
            for name, values in evidence.items()
        ]
    )


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """A sum of power laws that turns evidence into an expected error in millimetres."""

    offsets: list[float]
    """The logarithm of each term's factor."""
    powers: dict[str, list[float]]
    """For each kind of evidence, its power in each term."""
    provenance: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path = BUNDLED) -> ErrorModel:
        """Read a model from its JSON file; by default the bundled one."""
        stored = json.loads(path.read_bytes())
        if (stored["format"], stored["format_version"]) != (FORMAT, FORMAT_VERSION):
            raise InputError(f"{path}: this is no error model of version {FORMAT_VERSION}.")
        return cls(stored["offsets"], stored["powers"], stored["provenance"])

    def __call__(self, evidence: Mapping[str, Tensor]) -> Tensor:
        rows = levels({name: evidence[name] for name in self.powers})
        powers, offsets = rows.new_tensor(list(self.powers.values())), rows.new_tensor(self.offsets)
        return torch.addmm(offsets[:, None], powers.T, rows.flatten(1)).exp_().sum(0).view(rows.shape[1:])
