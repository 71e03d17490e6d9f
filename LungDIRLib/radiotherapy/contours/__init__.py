"""Structures: their propagation, interpolation, comparison and label maps."""
