"""Matches patches between views of a scene, with pooled region sizes and with each single size.

    python -m benchmarks.patches OXFORD_DIRECTORY
    python -m benchmarks.patches --generate IMAGE_DIRECTORY

Patches are extracted at corners of the first view and at the corresponding points of each other
view. All pairs of patches from two views are ranked by distance, and scored by average precision.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import scatgraph
from benchmarks.patch_pairs import PROTOCOLS, extract_patch_pairs, generate_scene, read_oxford_scene
from benchmarks.timing import print_header, print_row
from scatgraph.spec.document import Document

SPEC_DIRECTORY = Path(__file__).parent.parent / "specs"
SPEC_NAMES, GENERATED_SCENE_COUNT = ("patches.yaml", "dsp_sift.yaml"), 3


def compile_size_variants(spec_name):
    """Return the spec's networks by region sizes: each single size, and then all of them."""
    spec = Document.read(SPEC_DIRECTORY / spec_name).spec.model_dump(exclude_none=True)
    pool, *other_layers = spec["layers"]
    return {
        sizes: scatgraph.compile(spec | {"layers": [pool | {"sizes": sizes}, *other_layers]})
        for sizes in [*((size,) for size in pool["sizes"]), pool["sizes"]]
    }


def compute_average_precision(network, first, second):
    distances = cdist(network(first), network(second))
    return average_precision_score(np.eye(len(first)).ravel(), -distances.ravel())


def load_scenes(directory, is_generated):
    if not is_generated:
        return {path.name: read_oxford_scene(path) for path in sorted(directory.iterdir())}
    image_paths = sorted(path for path in directory.rglob("*") if path.is_file())
    generator = np.random.default_rng(0)
    return {
        f"mosaic {index}": generate_scene(image_paths, generator)
        for index in range(GENERATED_SCENE_COUNT)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--generate", action="store_true", help="warp mosaics of any images")
    arguments = parser.parse_args()
    scenes = load_scenes(arguments.directory, arguments.generate)
    networks = {name: compile_size_variants(name) for name in SPEC_NAMES}
    print_header("Protocol", "Spec", "Region sizes", *scenes, "Mean")
    for protocol in PROTOCOLS:
        pairs_by_scene = [extract_patch_pairs(scene, protocol) for scene in scenes.values()]
        for name, variants in networks.items():
            for sizes, network in variants.items():
                scores = [
                    100 * np.mean([compute_average_precision(network, *pair) for pair in pairs])
                    for pairs in pairs_by_scene
                ]
                cells = (f"{score:.1f}" for score in [*scores, np.mean(scores)])
                print_row(protocol, name, ", ".join(map(str, sizes)), *cells)
