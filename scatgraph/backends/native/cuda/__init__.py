"""The schedule of the same kernels for NVIDIA GPUs, and their launch through the driver API."""
