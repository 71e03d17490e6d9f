"""Standalone trainers, and the data loading and the loop that they share."""
