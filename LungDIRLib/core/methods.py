"""The ways to register, by their public names. Kept apart so that listing them does not import torch."""

METHODS = {
    "auto": "the cascade's coarse scales, then refinement of the whole thorax",
    "mjcnn": "the MJ-CNN network for the lungs, without refinement",
    "gdl-fire": "the GDL-FIRE4D network for the lungs, without refinement, and the spread of its dropout",
    "rigid": "rigid alignment only; an initial transform is kept as it is, and checked",
}

IMPORTED, EDITED = "imported", "edited"
"""Recorded as the method of a result whose transform came from elsewhere, or was changed after it was made."""
EXTERNAL = "external"
"""The method of another system's transform, in a report on it."""

LUNG_ONLY_METHODS = ("mjcnn", "gdl-fire")
FOUR_D_METHODS = tuple(name for name in METHODS if name != "rigid")

TEACHERS = {
    "lungdir": "the default method, with its refinement",
    "plastimatch": "Plastimatch's B-splines",
    "niftyreg": "NiftyReg's free-form deformation",
    "demons": "ITK's demons, a variational method",
}
"""What GDL-FIRE4D can be taught by."""
