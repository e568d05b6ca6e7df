"""Benchmark cases, and a builder for each implementation that is timed.

A builder takes a `Case` and returns a function that runs its batch. On a GPU, the batch and the
result stay on the device, and the function blocks until the result is computed.
"""

import os
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@dataclass(frozen=True)
class Case:
    batch: tuple[int, int, int, int]
    scales: int
    orientations: int = 8
    device: str = "cpu"

    def __str__(self):
        suffix = f", {self.orientations} angles" if self.orientations != 8 else ""
        return f"{'×'.join(map(str, self.batch))}, J={self.scales}{suffix}"

    @property
    def kymatio_arguments(self):
        """The positional arguments (J, shape, L) of Kymatio's front ends."""
        return self.scales, self.batch[2:], self.orientations

    @property
    def torch_device(self):
        return "cpu" if self.device == "cpu" else "cuda"

    def generate_images(self):
        return np.random.default_rng(0).random(self.batch, np.float32)

    def spec(self, convention="scatgraph", **fields):
        layer = {"op": "scattering", "scales": self.scales, "orientations": self.orientations}
        image = {"shape": self.batch[2:], "channels": self.batch[1]}
        return {"input": image, "convention": convention, "layers": [layer | fields]}


def generate_random_cases(case_count, seed):
    """Yield cases with sides of 16-400, 1-6 scales, 4-12 orientations and 1-1000 images."""
    rng = np.random.default_rng(seed)
    for _ in range(case_count):
        height = round(16 * 20 ** rng.random())
        width = round(height * rng.uniform(1, 1.25))
        scales = rng.integers(1, min(6, height.bit_length() - 1), endpoint=True)
        channels = rng.choice([1, 1, 3])
        max_batch_size = np.clip(300_000 // (channels * height * width), 1, 1000)
        batch = round(max_batch_size ** np.sqrt(rng.random())), int(channels), height, width
        yield Case(batch, int(scales), int(rng.integers(4, 13)))


def build_scatgraph(case, target, **fields):
    import scatgraph

    network = scatgraph.compile(case.spec(**fields), target, device=case.device)
    if case.device == "cpu":
        return partial(network, case.generate_images())
    if target == "native":
        return _wrap_torch(network, case, backward=False)
    batch, probe = (
        network.to_device(case.generate_images()),
        network.to_device(case.generate_images()[:1]),
    )
    # WebGPU returns once the work is queued. Downloading `probe` waits for the queue.
    return lambda: (network(batch), network.to_host(probe))


def build_scatgraph_torch(case, backward=False, target="native", **fields):
    import scatgraph

    network = scatgraph.compile(
        case.spec(**fields), target, device=case.device if target == "native" else "cpu"
    )
    return _wrap_torch(network.torch(), case, backward)


def build_scatgraph_jax(case, **fields):
    import scatgraph

    return _wrap_jax(scatgraph.compile(case.spec(**fields)).jax(), case)


def build_onnxruntime(case):
    import onnxruntime

    session = onnxruntime.InferenceSession(_export_onnx(case))
    return partial(session.run, None, {"image": case.generate_images()})


def build_kernel_library(case):
    import onnxruntime

    import scatgraph

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "net.onnx")
        scatgraph.compile(case.spec()).save(path, kernel_library=True)
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(str(path.with_suffix(".kernels.so")))
        session = onnxruntime.InferenceSession(path, options)
    return partial(session.run, None, {"image": case.generate_images()})


def build_openvino(case):
    sys.modules["openvino_telemetry"] = None  # otherwise importing openvino sends telemetry
    import openvino

    core = openvino.Core()
    model = core.read_model(_export_onnx(case))
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return partial(compiled, case.generate_images())


def build_kymatio_jax(case):
    import jax
    from kymatio.scattering2d.frontend.jax_frontend import ScatteringJax2D

    return _wrap_jax(jax.jit(ScatteringJax2D(*case.kymatio_arguments)), case)


def build_kymatio_torch(case, backward=False):
    from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D

    return _wrap_torch(ScatteringTorch2D(*case.kymatio_arguments), case, backward)


def build_kymatio_numpy(case):
    from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D

    return partial(ScatteringNumPy2D(*case.kymatio_arguments), case.generate_images())


def build_torchwavelets(case):
    """Build a cheaper transform than scatgraph's: always 2 scales, 6 orientations, 49 channels."""
    from torchwavelets import ScatLayerj2

    return _wrap_torch(ScatLayerj2(), case, backward=False)


def _export_onnx(case):
    import scatgraph

    with tempfile.TemporaryDirectory() as directory:
        scatgraph.compile(case.spec()).save(path := Path(directory, "net.onnx"))
        return path.read_bytes()


def _wrap_torch(module, case, backward):
    import torch

    if isinstance(module, torch.nn.Module):
        module = module.to(case.torch_device)
    images = torch.tensor(case.generate_images(), device=case.torch_device, requires_grad=backward)

    @torch.inference_mode(not backward)
    def run_batch():
        features = module(images)
        if backward:
            torch.autograd.grad(features.sum(), images)
        torch.get_device_module(case.torch_device).synchronize()

    return run_batch


def _wrap_jax(function, case):
    import jax

    jax.config.update("jax_platforms", "cpu" if case.device == "cpu" else "cuda,cpu")
    images = jax.numpy.asarray(case.generate_images())
    return lambda: function(images).block_until_ready()


IMPLEMENTATIONS = {
    "Kymatio jax": build_kymatio_jax,
    "Kymatio torch": build_kymatio_torch,
    "Kymatio numpy": build_kymatio_numpy,
    "Kymatio torch-training": partial(build_kymatio_torch, backward=True),
    "native": partial(build_scatgraph, target="native"),
    "native-kymatio": partial(build_scatgraph, target="native", convention="kymatio"),
    "kernel-library": build_kernel_library,
    "onnx": partial(build_scatgraph, target="onnx"),
    "onnx-kymatio": partial(build_scatgraph, target="onnx", convention="kymatio"),
    "bare-file": build_onnxruntime,
    "openvino": build_openvino,
    "numpy": partial(build_scatgraph, target="numpy"),
    "numpy-kymatio": partial(build_scatgraph, target="numpy", convention="kymatio"),
    "torch": build_scatgraph_torch,
    "torch-tensor": partial(build_scatgraph_torch, target="numpy"),
    "torch-kymatio": partial(build_scatgraph_torch, convention="kymatio"),
    "torch-training": partial(build_scatgraph_torch, backward=True),
    "torch-training-kymatio": partial(build_scatgraph_torch, backward=True, convention="kymatio"),
    "jax": build_scatgraph_jax,
    "filter-bank": partial(build_scatgraph, target="native", wavelet="filter_bank"),
    "joint": partial(build_scatgraph, target="native", kind="joint"),
    "separable": partial(build_scatgraph, target="native", kind="separable"),
    "product": partial(build_scatgraph, target="native", kind="product"),
    "torchwavelets": build_torchwavelets,
}
