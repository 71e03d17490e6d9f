"""Stand-ins for what only the Slicer application has. The scene, its nodes and their logics are Slicer's real ones."""
