"""ONNX graphs for images of any size.

Lengths, indices and stencils are computed at run time. Each wavelet step loops over tiles of one
fixed size, so the other back ends compile its arithmetic.
"""
