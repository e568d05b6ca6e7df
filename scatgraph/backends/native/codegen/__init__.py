"""Emits LLVM IR, and compiles it. Nothing here knows about wavelets."""
