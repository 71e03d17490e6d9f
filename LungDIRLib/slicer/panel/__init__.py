"""The Qt panel. It is written for PythonQt, in which Qt's properties are attributes."""
