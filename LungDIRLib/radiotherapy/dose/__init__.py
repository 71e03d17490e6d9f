"""Dose: its warping, accumulation and histograms."""
