"""The papers' evaluations, as tables whose rows map column names to text."""
