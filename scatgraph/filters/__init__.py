"""Wavelet families, angular filters and their frame bounds, in float64."""
