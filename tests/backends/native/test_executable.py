"""Cancellation, forks and argument checks of a native executable."""

import ctypes
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from scatgraph.errors import CompilerError
from tests.backends.native.support import CASES, build_graph, plan_for_cpu, run_executable
from tests.support import compile_scattering, generate_noise

TIMEOUT_SECONDS = 120
FORK_SCRIPT = """
import os, signal, threading
import numpy as np
from tests.backends.native.test_executable import *

executable, inputs = plan_case("many tiles").compile(), generate_inputs("many tiles")
expected = run_executable(executable, inputs, thread_count=3)["features"]
if os.fork() == 0:
    signal.alarm(TIMEOUT_SECONDS)
    actual = run_executable(executable, inputs, thread_count=3)["features"]
    assert np.array_equal(actual, expected)
    assert threading.active_count() > 1
    assert run_executable(plan_case("tiny").compile(), generate_inputs("tiny"))["features"].any()
    os._exit(0)
assert os.wait()[1] == 0
"""


def plan_case(name):
    shape, fields = CASES[name]
    (plan,) = plan_for_cpu(build_graph(compile_scattering(shape, "numpy", **fields))).plans
    return plan


def generate_inputs(name, image_count=1, seed=0):
    return {"image": generate_noise(image_count, 1, *CASES[name][0], seed=seed)}


def test_leaving_the_context_cancels_an_active_run():
    """The first kernel call of the run blocks until the context has exited."""
    plan, inputs = plan_case("many tiles"), generate_inputs("many tiles")
    executable = plan.compile()
    expected = run_executable(executable, inputs)["features"]
    has_started, has_exited = threading.Event(), threading.Event()
    kernel_type, original_kernels = ctypes.CFUNCTYPE(None), executable._kernels.copy()

    @kernel_type
    def wait_for_exit():
        executable._kernels[:] = original_kernels
        has_started.set()
        has_exited.wait(TIMEOUT_SECONDS)

    executable._kernels[:] = ctypes.cast(wait_for_exit, ctypes.c_void_p).value
    features = np.full_like(expected, 12345)
    with ThreadPoolExecutor(1) as pool:
        with executable.open_function(1) as run_chunk:
            future = pool.submit(run_chunk, inputs, {"features": features})
            assert has_started.wait(TIMEOUT_SECONDS)
        has_exited.set()
        with pytest.raises(CancelledError):
            future.result(TIMEOUT_SECONDS)
    assert (features == 12345).all()
    np.testing.assert_array_equal(run_executable(executable, inputs)["features"], expected)


def test_a_run_that_starts_after_the_context_has_exited_is_cancelled():
    """A worker thread may still be preprocessing its chunk when Ctrl-C ends the context."""
    with plan_case("default").compile().open_function(1) as run_chunk:
        features = np.full((1, 81, 8, 8), 12345, "float32")
    with pytest.raises(CancelledError):
        run_chunk(generate_inputs("default"), {"features": features})
    assert (features == 12345).all()


def test_a_forked_child_runs_threads_and_compiles_kernels():
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], check=True, cwd=root)


def test_concurrent_runs_of_one_executable_do_not_interfere():
    executable = plan_case("default").compile()
    batches = [generate_inputs("default", 1 + seed % 5, seed) for seed in range(24)]

    def compute_features(inputs):
        return run_executable(executable, inputs, thread_count=2)["features"]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compute_features, batches))
    for actual, inputs in zip(results, batches, strict=True):
        np.testing.assert_array_equal(actual, compute_features(inputs))


def test_a_run_with_nan_does_not_affect_other_images_or_later_runs():
    executable, inputs = plan_case("joint").compile(), generate_inputs("joint", 9)
    expected = run_executable(executable, inputs)["features"]
    images = np.full_like(inputs["image"], np.nan)
    run_executable(executable, {"image": images})
    images[1::2] = inputs["image"][1::2]
    actual = run_executable(executable, {"image": images})["features"]
    np.testing.assert_array_equal(actual[1::2], expected[1::2])


@pytest.mark.parametrize(
    ("image_shape", "features", "message"),
    [
        ((1, 1, 32, 31), np.empty((1, 81, 8, 8), "float32"), "expected contiguous"),
        ((2, 1, 32, 32), np.empty((1, 81, 8, 8), "float32"), "expected contiguous"),
        ((1, 1, 32, 32), np.empty((1, 81, 8, 8), "float16"), "expected contiguous"),
        ((1, 1, 32, 32), np.empty((1, 81, 8, 8), "float32").mT, "expected contiguous"),
        ((200, 1, 32, 32), np.empty((200, 81, 8, 8), "float32"), "exceed the chunk size"),
    ],
    ids=["image size", "output batch", "output dtype", "output strides", "chunk size"],
)
def test_arrays_that_kernels_would_overrun_are_rejected(image_shape, features, message):
    with (
        plan_case("default").compile().open_function(1) as run_chunk,
        pytest.raises(CompilerError, match=message),
    ):
        run_chunk({"image": generate_noise(*image_shape)}, {"features": features})
