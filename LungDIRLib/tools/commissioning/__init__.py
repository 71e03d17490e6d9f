"""Known-answer tests of an installation, or of another system."""
