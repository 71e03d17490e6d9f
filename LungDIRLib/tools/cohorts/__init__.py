"""Registering every pair of a table, on this machine or a cluster. docs/cohorts.md describes it."""
