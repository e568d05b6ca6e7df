"""Passes on the step graph. `pipeline.py` lists them in order."""
