"""Dense work in torch. Images are (..., x, y, z) tensors; a displacement field is (3, x, y, z), in LPS millimetres."""
