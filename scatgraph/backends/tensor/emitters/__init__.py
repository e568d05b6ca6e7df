"""Emitters, which translate each operation of a tensor program for one target."""
