"""The ways to register, by their public names. Kept apart so that listing them does not import torch."""

METHODS = {
    "auto": "rigid alignment, then deformable registration of the whole thorax",
    "rigid": "rigid alignment only; an initial transform is kept as it is, and checked",
}
