"""Lowers each kind of step to tensor operations."""
