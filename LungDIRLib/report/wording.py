"""What the QA report calls the things that summary.json has short names for."""

from ..core.methods import EDITED, EXTERNAL, IMPORTED

CHECK_TITLES = {
    "shared_lung_fraction": "Fraction of the lungs that both scans show",
    "lung_dice": "Overlap of the lungs (Dice)",
    "lung_match": "Match of the lung vessels (1 is perfect)",
    "unmatched_lung_percent": "Lung whose vessels do not match, %",
    "folded_lung_percent": "Lung that is folded, %",
    "folded_body_percent": "Body that is folded, %",
    "implausible_lung_percent": "Lung that changes its volume over threefold, %",
    "round_trip_mm": "Mean error of the transform followed by its inverse, mm",
    "wall_match": "Match of the chest wall (1 is perfect)",
    "spine_shift_mm": "Distance of the spine from where the rigid part puts it, mm",
    "structure_match": "Match of the chosen structure (1 is perfect)",
    "spine_match": "Match of the spine (1 is perfect)",
}
METHOD_TITLES = {
    "auto": "Deformable registration of the whole thorax",
    "mjcnn": "Deformable registration of the lungs, by the MJ-CNN network alone",
    "gdl-fire": "Deformable registration of the lungs, by the GDL-FIRE4D network alone",
    "rigid": "Rigid registration",
    **dict.fromkeys((IMPORTED, EXTERNAL), "An imported transform, which LungDIR checked but did not compute"),
    EDITED: "A transform that was edited after it was computed",
}
SETTING_TITLES = {
    "device": "Computed on",
    "patient": "Patient check",
    "initial": "Initial transform",
    "fixed_mask": "Fixed lung mask",
    "moving_mask": "Moving lung mask",
    "fixed_hu_offset": "Fixed HU offset",
    "moving_hu_offset": "Moving HU offset",
}
