"""MJ-CNN (Jiang et al. 2020): its layers, its preprocessing and its weights files."""
