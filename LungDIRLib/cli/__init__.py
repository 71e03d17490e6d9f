"""The `lungdir` command: argument parsing and printing only.

Each command imports the library when it runs, so that help and usage errors come at once.
"""
