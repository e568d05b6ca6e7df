"""Runs a compiled model without scatgraph, and reads its path table from the metadata.

scatgraph compile specs/cifar.yaml && python examples/plain_onnxruntime.py cifar.onnx
"""

import json
import os
import sys

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
input_metadata, paths = (json.loads(metadata[f"scatgraph.{key}"]) for key in ("input", "paths"))

rows, columns = np.indices(input_metadata["shape"])
stripes = np.cos(0.8 * (rows + columns))
batch = np.broadcast_to(stripes, (1, input_metadata["channels"], *stripes.shape)).astype(
    input_metadata["dtype"]
)
(features,) = session.run(None, {"image": batch})

strongest_path = paths[features[0].reshape(len(paths), -1).mean(axis=1).argmax()]
print(f"features of shape {features.shape}")
scale, angle = strongest_path["j1"], strongest_path["angle1"]
print(f"the stripes are strongest at scale {scale} and {angle:g} degrees")
