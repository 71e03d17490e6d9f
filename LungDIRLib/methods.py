"""The ways to register, by their public names. Kept apart so that listing them does not import torch."""

METHODS = {
    "auto": "the cascade's coarse scales, then refinement of the whole thorax",
    "mjcnn": "the MJ-CNN network alone, which follows only the lungs",
    "rigid": "rigid alignment only; an initial transform is kept as it is, and checked",
}
