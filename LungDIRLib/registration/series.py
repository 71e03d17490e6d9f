"""Registering many phases of one 4D CT to one of them."""

import time
from pathlib import Path

import numpy as np
import torch

from ..anatomy.thorax import find_thorax
from ..core import Progress, Transform, Volume, part_of
from ..core.inputs import require_ct
from ..fields.devices import choose_device
from ..quality.checks import overlap_at_all
from ..quality.pair import Pair
from ..quality.verdict import Verdict
from .pipeline import model_for, register_pair
from .result import Registration
from .settings import PHASE_SETTINGS

_STILL = Transform.from_matrix(np.eye(4))


class SeriesRegistrar:
    """Registers the phases of a 4D CT to one reference phase.

    The reference's masks and features are made once. Each phase starts afresh, so that no error is handed on.
    """

    @torch.no_grad()
    def __init__(self, reference: Volume, method: str, weights: Path | None, device: str) -> None:
        self.reference, self.device, self._method = reference, choose_device(device), method
        self._model = model_for(method, weights, self.device)
        require_ct(reference)
        self.thorax = find_thorax(reference, self.device)

    @torch.no_grad()
    def register(self, phase: Volume, progress: Progress) -> Registration:
        """Register one phase to the reference: quickly, and in full if that fails its checks."""
        began = time.perf_counter()
        if phase is self.reference:
            pair = Pair(self.thorax, self.thorax)
            verdict = Verdict((), "the reference phase, which needs no registration")
            return Registration(phase, phase, _STILL, _STILL, verdict, self._method, self.device, 0, pair)
        require_ct(phase)
        pair = Pair(self.thorax, find_thorax(phase, self.device))
        # The couch stands still and a quiet breath is small, so neither rigid alignment nor the cascade is needed.
        if overlap_at_all(pair, _STILL):
            model = None if self._method == "auto" else self._model
            quick = register_pair(
                self.reference,
                phase,
                pair,
                self._method,
                model,
                _STILL,
                part_of(progress, 0, 0.9),
                began,
                PHASE_SETTINGS,
            )
            if quick.verdict.passed:
                return quick
        return register_pair(
            self.reference, phase, pair, self._method, self._model, None, part_of(progress, 0.9, 1), began
        )
