"""Files and SimpleITK objects to library types, and back."""
