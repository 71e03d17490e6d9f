"""From two volumes to a checked transform. Nothing here knows files, SimpleITK or Slicer."""
