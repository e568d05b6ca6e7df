"""Network inputs: finding and decoding image files, and preprocessing arrays."""
