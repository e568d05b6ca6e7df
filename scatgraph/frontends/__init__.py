"""What the NumPy, PyTorch, JAX and scikit-learn front ends share."""
