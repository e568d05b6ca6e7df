"""The native back end: kernels generated from the step graph, and compiled with LLVM."""
