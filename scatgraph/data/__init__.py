"""Runs models on image files, with checkpoints, and writes their outputs."""
