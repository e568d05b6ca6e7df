"""Synthesis: an image whose features match those of a target, by gradient descent."""
