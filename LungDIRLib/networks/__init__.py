"""MJ-CNN (Jiang et al. 2020) and GDL-FIRE4D (Sentker et al. 2018): layers, preprocessing and weights files."""
