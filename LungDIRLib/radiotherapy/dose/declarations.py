"""What a user may declare of a dose whose file leaves it open: its quantity, and what it is the dose of."""

from collections.abc import Collection
from dataclasses import replace

from ...core import InputError, Option
from .dose import BED, DESCRIBED_AS_EQD2, EFFECTIVE, EQD2, EQD2_OR_BED, PHYSICAL, RBE_WEIGHTED, Dose

ALL_FRACTIONS = ("PLAN", "MULTI_PLAN", "PLAN_OVERVIEW", "FRACTION", "BEAM", "BRACHY")
ONE_FRACTION = ("FRACTION_SESSION", "BEAM_SESSION", "BRACHY_SESSION", "CONTROL_POINT", "RECORD")
DOSE_TYPES = (PHYSICAL, RBE_WEIGHTED, EQD2, BED)
SUMMATION_TYPES = {
    "PLAN": "all fractions",
    "FRACTION_SESSION": "one fraction",
    "BEAM": "one beam in all fractions",
    "BEAM_SESSION": "one beam in one fraction",
}
"""DICOM's FRACTION is not offered: it means all fractions of a group, and would be taken for one."""
SUMMATION_CHOICES = ", ".join(f"{name} for {meaning}" for name, meaning in SUMMATION_TYPES.items())

# Plain volumes, and the exports of several programs, are called physical whatever they hold.
_MAY_BE = {PHYSICAL: DOSE_TYPES, EFFECTIVE: (RBE_WEIGHTED, EQD2, BED), EQD2_OR_BED: (EQD2, BED)}


def declared(dose: Dose, dose_type: str = "", summation_type: str = "") -> Dose:
    """Take a dose as the user says, and note that. What its file rules out is refused."""
    dose = _of_type(dose, dose_type) if dose_type else dose
    return _of_summation(dose, summation_type) if summation_type else dose


def require_declared(dose: Dose) -> None:
    """Refuse to sum a dose whose file leaves open what it is the dose of, or whether it is EQD2."""
    if dose.summation not in ALL_FRACTIONS + ONE_FRACTION:
        cause = f"{dose.name}: its Dose Summation Type, {dose.summation!r}, does not say what it is the dose of. "
        raise InputError(cause, "Give its summation type", Option("summation_type"), f": {SUMMATION_CHOICES}.")
    if dose.quantity == EQD2_OR_BED:
        cause = f"{dose.name}: its derivation code marks it as EQD2 or BED, and it does not say which. "
        raise InputError(cause, "Give its dose type", Option("dose_type"), ": EQD2 or BED.")
    if DESCRIBED_AS_EQD2 in dose.notes:
        cause = f"{dose.name}: {DESCRIBED_AS_EQD2}. "
        raise InputError(cause, "Give its dose type", Option("dose_type"), ": physical or EQD2.")


def _chosen(word: str, among: Collection[str]) -> str | None:
    letters = {"".join(filter(str.isalnum, each)).casefold(): each for each in among}
    return letters.get("".join(filter(str.isalnum, word)).casefold())


def _of_type(dose: Dose, word: str) -> Dose:
    if not (quantity := _chosen(word, DOSE_TYPES)):
        raise InputError(
            f"{dose.name}: {word!r} is no dose type. Use {', '.join(DOSE_TYPES)}", Option("dose_type"), "."
        )
    if quantity not in _MAY_BE.get(dose.quantity, (dose.quantity,)):
        cause = f"{dose.name}: it is marked as {dose.quantity} dose, and so cannot be {quantity} dose"
        raise InputError(cause, Option("dose_type"), ".")
    if quantity == dose.quantity and DESCRIBED_AS_EQD2 not in dose.notes:
        return dose
    notes = [note for note in dose.notes if note != DESCRIBED_AS_EQD2]
    return replace(dose, quantity=quantity, notes=(*notes, f"{dose.name} is declared to be {quantity} dose"))


def _of_summation(dose: Dose, word: str) -> Dose:
    if not (summation := _chosen(word, SUMMATION_TYPES)):
        cause = f"{dose.name}: {word!r} cannot be given as a summation type"
        raise InputError(cause, Option("summation_type"), f". Use {SUMMATION_CHOICES}.")
    if summation == dose.summation:
        return dose
    # A plain volume, warped or not, is a PLAN only for want of any word on it.
    is_stated = dose.parts or dose.provenance.summed or any(not each.startswith("sha256:") for each in dose.origins)
    if is_stated and dose.summation in ALL_FRACTIONS + ONE_FRACTION:
        cause = f"{dose.name}: its Dose Summation Type is {dose.summation}, and so it cannot be {summation}"
        raise InputError(cause, Option("summation_type"), ".")
    if summation.startswith("BEAM") and not any(len(part) > 2 for part in dose.parts):
        cause = f"{dose.name}: it names no plan, so the beams that were given with it are not known. "
        advice = "Count it as a PLAN or a FRACTION_SESSION, and give those beams one session"
        raise InputError(cause, advice, Option("session"), ".")
    depth = {"PLAN": 1, "FRACTION_SESSION": 2}.get(summation)
    note = f"{dose.name} is declared to be the dose of {SUMMATION_TYPES[summation]}"
    parts = frozenset(part[:depth] for part in dose.parts)
    return replace(dose, summation=summation, parts=parts, notes=(*dose.notes, note))
