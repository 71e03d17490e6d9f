"""The 3D Slicer door: nodes, the jobs that load and store them, the worker process and the panel."""
