"""NumPy source for images of any size, translated from the free-size ONNX graph."""
