"""The Python door: each function loads what it is given, calls a workflow, and returns or writes what that gives."""
