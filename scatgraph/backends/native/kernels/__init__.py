"""The kernels. Each is a Python function that emits its own IR.

Values between stages are *planar*: row-major planes of scalars. Inside a job, data is
*interleaved*: each element is a vector whose lanes belong to independent tiles or images.
"""
