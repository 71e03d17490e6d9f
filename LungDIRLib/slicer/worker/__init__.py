"""Computing in a child process, so that Slicer needs no torch, stays responsive and survives a crash.

Scans and results travel through pipes and never touch a disk.
"""
