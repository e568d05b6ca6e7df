"""Fits six texture classes on four unrotated images each, and classifies rotated images.

python examples/classify.py
"""

from pathlib import Path

import numpy as np

import scatgraph
from scatgraph.data.samples import textures

spec = Path(__file__).parent.parent / "specs" / "textures.yaml"
scatgraph.fit(spec, *textures(per_class=4, turned=False)).save("textures.onnx")

rotated_images, labels = textures(per_class=3, seed=1)
predicted = scatgraph.load("textures.onnx").predict(rotated_images)
print(f"textures.onnx got {np.sum(predicted == labels)} of {len(labels)} turned images right")
