"""Builds the native kernels as an onnxruntime custom-operator library, and its ONNX model."""
