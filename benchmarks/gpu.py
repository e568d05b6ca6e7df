"""Checks every GPU path against the CPU, and times each beside Kymatio's JAX and PyTorch.

python -m benchmarks.gpu

Each bundled spec and each case compiles in its own process. They are then timed one at a time.
A path whose library is missing is reported and left out.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import scatgraph
from benchmarks.implementations import IMPLEMENTATIONS
from benchmarks.suite import LARGE_BATCHES
from benchmarks.timing import measure_milliseconds, print_header, print_row
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.catalogue import is_fitted
from scatgraph.spec.tasks import get_task

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the processes share the card

SPECS = sorted((Path(__file__).parent.parent / "specs").glob("*.yaml"))
# Logs, ratios and scores amplify the default tolerance of 1e-4, as in `scatgraph verify`.
ERROR_LIMIT = 1e-3
BASELINE, TRAINING_BASELINE = "Kymatio jax", "Kymatio torch-training"
# The implementation and the device of each column.
COLUMNS = {
    BASELINE: (BASELINE, "cuda"),
    "Kymatio torch": ("Kymatio torch", "cuda"),
    **{
        name: (name, "cuda")
        for name in ("native", "native-kymatio", "joint", "torch", "torch-tensor", "jax")
    },
    "onnx-cuda": ("onnx", "cuda"),
    "onnx-webgpu": ("onnx", "webgpu"),
    **{
        name: (name, "cuda")
        for name in (TRAINING_BASELINE, "torch-training", "torch-training-kymatio")
    },
}


def run_torch(network, images, device="cuda"):
    import torch

    return network.torch().to(device)(torch.tensor(images, device=device)).detach().cpu().numpy()


def compute_torch_gradient(network, images, device="cuda"):
    import torch

    tensor = torch.tensor(images, device=device, requires_grad=True)
    _retarget(network, "native", device).torch().to(device)(tensor).square().sum().backward()
    return tensor.grad.cpu().numpy()


def run_native_on(library, network, images):
    """Return the result for a device array of `library`, which the network takes by DLPack."""
    xp = importlib.import_module(library)
    array = xp.asarray(images, device="cuda") if library == "torch" else xp.asarray(images)
    result = _retarget(network, "native", "cuda")(array)
    assert type(result) is type(array)
    return np.array(result.tolist())


PATHS = {
    "native": lambda network, images: _retarget(network, "native", "cuda")(images),
    "native, PyTorch array": partial(run_native_on, "torch"),
    "native, CuPy array": partial(run_native_on, "cupy"),
    "native, JAX array": partial(run_native_on, "jax.numpy"),
    "torch, tensor program": run_torch,
    "torch": lambda network, images: run_torch(_retarget(network, "native", "cuda"), images),
    "torch gradient": compute_torch_gradient,
    "jax": lambda network, images: np.asarray(network.jax()(images)),
    "onnx-cuda": lambda network, images: _retarget(network, "onnx", "cuda")(images),
    "onnx-webgpu": lambda network, images: _retarget(network, "onnx", "webgpu")(images),
}


def _retarget(network, target, device):
    return scatgraph.Network(CompiledModel(network.definition, resolve_options(target, device)))


def check_spec(path):
    """Return the relative error of each of `PATHS`, or why it is unavailable."""
    spec = ModelDefinition.read(path).spec
    shape = spec.input.shape or (90, 101)
    images = np.random.default_rng(0).random((15, spec.input.channels, *shape), np.float32)
    if any(map(is_fitted, spec.layers)):
        labels = None if get_task(spec) == "anomaly" else np.arange(12) % 3
        network = scatgraph.fit(spec.model_copy(update={"outputs": None}), images[3:], labels)
    else:
        network = scatgraph.compile(spec, shape=shape)
    errors = {}
    for name, run in PATHS.items():
        is_gradient = run is compute_torch_gradient
        expected = run(network, images[:3], "cpu") if is_gradient else network(images[:3])
        try:
            errors[name] = float(
                np.linalg.norm(run(network, images[:3]) - expected) / np.linalg.norm(expected)
            )
        except (scatgraph.DeviceError, ImportError) as error:
            errors[name] = str(error)
    return errors


def build_case(case):
    global _runs
    _runs = {}
    for column, (name, device) in COLUMNS.items():
        try:
            _runs[column] = IMPLEMENTATIONS[name](replace(case, device=device))
        except scatgraph.DeviceError, ImportError:
            continue  # `check_spec` gives the reason
        if not name.startswith("Kymatio torch"):  # which compiles nothing, and takes much memory
            _runs[column]()


def time_case():
    import torch

    times = {}
    for column, run in _runs.items():
        times[column] = measure_milliseconds(run, min_runs=5, min_seconds=0.2)
        torch.cuda.empty_cache()
    return times


def print_errors(errors_by_spec):
    """Print the table of errors, and return whether all are within the limit."""
    print_header("Spec", *PATHS)
    for path, errors in zip(SPECS, errors_by_spec, strict=True):
        print_row(path.stem, *("–" if isinstance(x, str) else f"{x:.0e}" for x in errors.values()))
    outcomes = [item for errors in errors_by_spec for item in errors.items()]
    for name, reason in {name: x for name, x in outcomes if isinstance(x, str)}.items():
        print(f"\n{name} is unavailable: {reason}")
    return all(x <= ERROR_LIMIT for _, x in outcomes if not isinstance(x, str))


def print_times(times_by_case):
    print_header("Implementation", *LARGE_BATCHES, "Geometric mean")
    for column in times_by_case[0]:
        baseline = TRAINING_BASELINE if "training" in column else BASELINE
        ratios = [times[baseline] / times[column] for times in times_by_case]
        cells = (
            f"{x:.1f}× ({times[column]:.3g} ms)"
            for x, times in zip(ratios, times_by_case, strict=True)
        )
        print_row(column, *cells, f"**{statistics.geometric_mean(ratios):.1f}×**")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in LARGE_BATCHES]
        builds = [
            worker.submit(build_case, case)
            for worker, case in zip(workers, LARGE_BATCHES, strict=True)
        ]
        with ProcessPoolExecutor(min(len(SPECS), os.process_cpu_count()), context) as pool:
            is_correct = print_errors(list(pool.map(check_spec, SPECS)))
        for build in builds:
            build.result()
        print()
        print_times([worker.submit(time_case).result() for worker in workers])
    sys.exit(0 if is_correct else f"an error exceeds {ERROR_LIMIT:g}")
