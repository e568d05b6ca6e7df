"""Times `textures.yaml` on single images of several sizes, in Python and as ONNX files.

python -m benchmarks.any_size [HEIGHTxWIDTH ...]
python -m benchmarks.any_size --accuracy 50     # compares one file with Python, at that many sizes
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import scatgraph
from benchmarks.timing import measure_milliseconds, print_header, print_row, run_interleaved
from scatgraph.data.samples import CLASSES, render_texture, textures
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.verification import compare_with_reference

SPEC = Path(__file__).parent.parent / "specs" / "textures.yaml"


def open_session(network, path, kernel_library=False, input_format="float_nchw"):
    """Return a default session of `network`, and the seconds that it took to start."""
    import onnxruntime

    network.save(path, kernel_library=kernel_library, input_format=input_format)
    options = onnxruntime.SessionOptions()
    # Several sessions take turns in this process, and their idle threads would spin.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if kernel_library:
        options.register_custom_ops_library(str(path.with_suffix(".kernels.so")))
    start = time.perf_counter()
    return onnxruntime.InferenceSession(path, options), time.perf_counter() - start


def measure_planning(network, image):
    """Return the seconds that a size costs, once its kernels are in the cache on disk."""
    model = CompiledModel(network.definition)
    start = time.perf_counter()
    model.executables.get_executable(image.shape[2:])
    return time.perf_counter() - start


def measure_times(sizes):
    generator = np.random.default_rng(0)
    network = scatgraph.fit(SPEC, generator.random((12, 64, 64), np.float32), np.arange(12) % 3)
    with tempfile.TemporaryDirectory() as directory:
        free, seconds = open_session(network, Path(directory, "free.onnx"))
        library, _ = open_session(network, Path(directory, "library.onnx"), kernel_library=True)
        print(f"The free-size session starts in {seconds:.2f} s.\n")
        print_header("Size", "Planning", "Python", "Fixed size", "Free size", "With its library")
        for size in sizes:
            image = generator.random((1, 1, *map(int, size.split("x"))), np.float32)
            planning = measure_planning(network, image)
            sized = scatgraph.Network(CompiledModel(network.definition.with_shape(size)))
            fixed, _ = open_session(sized, Path(directory, "fixed.onnx"))
            runs = [
                partial(network, image),
                *(partial(x.run, None, {"image": image}) for x in (fixed, free, library)),
            ]
            times = run_interleaved([partial(measure_milliseconds, run, 1, 0.1) for run in runs], 3)
            print_row(size, f"{planning:.1f} s", *(f"{each:.0f} ms" for each in times))


def measure_accuracy(size_count, spec=SPEC):
    """Print how far one uint8_nhwc file is from Python, on RGB photos of `size_count` sizes."""
    network, generator = scatgraph.fit(spec, *textures(3)), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        session, _ = open_session(network, Path(directory, "m.onnx"), input_format="uint8_nhwc")
        model = CompiledModel.load(Path(directory, "m.onnx"), "onnx")
    limit, errors = max(each.limit for each in compare_with_reference(model)), []
    print_header("Size", "Largest score", "Relative error")
    for index, size in enumerate(generator.integers(40, 320, (size_count, 2)).tolist()):
        # A blend of two textures keeps the probabilities away from 0 and 1.
        kinds = np.take(list(CLASSES), [index, index, index // 2], mode="wrap")
        photo = np.dstack([render_texture(kind, size, index, generator) for kind in kinds])
        (actual,), expected = (
            session.run(None, {"image": photo[None]}),
            network(Image.fromarray(photo)),
        )
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        print_row(f"{size[0]}x{size[1]}", f"{expected.max():.3g}", f"{errors[-1]:.1e}")
    print(f"\nThe largest error is {max(errors):.1e}, and the limit of `verify` is {limit:.0e}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["64x64", "200x200", "333x251", "480x640"])
    parser.add_argument("--accuracy", type=int, metavar="SIZE_COUNT")
    arguments = parser.parse_args()
    if arguments.accuracy:
        measure_accuracy(arguments.accuracy)
    else:
        measure_times(arguments.sizes)
