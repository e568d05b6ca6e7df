"""Chooses tiles, and turns each step into stages of kernel calls."""
