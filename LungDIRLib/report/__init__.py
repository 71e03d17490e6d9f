"""The QA report: figures against tolerances, pictures, and one HTML page."""
