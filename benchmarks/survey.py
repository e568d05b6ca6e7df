"""Times every kind of network on random shapes, against the machine's peak and forced strategies.

python -m benchmarks.survey [native | onnx | numpy] [SEED]

Everything runs on one core. The peak throughput is that of a large matrix product.
"""

import math
import statistics
import sys
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import scatgraph
from benchmarks.implementations import Case, generate_random_cases
from benchmarks.timing import measure_milliseconds, print_header, print_row, run_interleaved
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options

GLOBAL, LOG = {"average": "global"}, {"op": "log"}
# The fields of `scattering`, those of the spec, and the layers that follow.
VARIANTS = {
    "translation": ({}, {}, []),
    "kymatio": ({}, {"convention": "kymatio"}, []),
    "global": (GLOBAL, {}, []),
    "order 1": ({"order": 1}, {}, []),
    "periodic": ({}, {"boundary": "periodic"}, []),
    "zero": ({}, {"boundary": "zero"}, []),
    "oversampling 1": ({}, {"oversampling": 1}, []),
    "gabor": ({"wavelet": "gabor"}, {}, []),
    "cauchy": ({"wavelet": "cauchy"}, {}, []),
    "filter_bank": ({"wavelet": "filter_bank"}, {}, []),
    "separable": ({"kind": "separable"}, {}, []),
    "joint": ({"kind": "joint"}, {}, []),
    "product": ({"kind": "product"}, {}, []),
    "log, conv, relu": (
        {},
        {},
        [LOG, {"op": "conv", "out_channels": 32, "kernel": 1}, {"op": "relu"}],
    ),
    "separable_conv": ({}, {}, [{"op": "separable_conv", "out_channels": 32, "kernel": 1}]),
    "normalize, pool": (
        {},
        {},
        [{"op": "normalize", "by": "parent"}, {"op": "pool", "mode": "max"}],
    ),
    "affine_pca": (GLOBAL, {}, [LOG, {"op": "affine_pca"}]),
    "nearest": (GLOBAL, {}, [{"op": "standardize"}, {"op": "nearest"}]),
    "linear": (GLOBAL, {}, [LOG, {"op": "linear"}]),
    "float64": ({}, {"dtype": "float64"}, []),
}


def build_definition(case, variant):
    fields, spec_fields, next_layers = VARIANTS[variant]
    spec = case.spec(**fields) | spec_fields
    spec["layers"] += next_layers
    if variant not in ("affine_pca", "nearest", "linear"):
        return scatgraph.compile(spec).definition
    examples = Case((12, *case.batch[1:]), case.scales).generate_images()
    return scatgraph.fit(spec, examples, np.arange(12) % 3).definition


def adjust_case(case, variant):
    """Return `case`, with sides rounded up to multiples of the stride if `variant` is periodic."""
    if variant == "periodic":
        sides = (math.ceil(side / 2**case.scales) * 2**case.scales for side in case.batch[2:])
        return replace(case, batch=(*case.batch[:2], *sides))
    return case


def measure_peak_throughput():
    matrix = np.ones((1024, 1024), np.float32)
    with threadpool_limits(1):
        return 1024**3 / measure_milliseconds(lambda: matrix @ matrix) * 1000


def time_strategies(definition, target, images):
    """Return the planner's own plan, its time, and the best time of a forced strategy."""
    names = (None,) if target == "native" else (*STRATEGIES, None)
    models = [
        CompiledModel(definition, resolve_options(target, strategy=name), threads=1)
        for name in names
    ]
    runs = [partial(model.compute_outputs, images) for model in models]
    times = run_interleaved([partial(measure_milliseconds, run, 1, 0.05) for run in runs], rounds=3)
    return models[-1].executables.plan.backend_plan, times[-1], min(times[:-1] or times)


if __name__ == "__main__":
    target, seed = [*sys.argv[1:], *["native", 0][len(sys.argv) - 1 :]]
    peak, peak_fractions, slowdowns = measure_peak_throughput(), [], []
    has_strategies = target != "native"
    print_header(
        "Network",
        "Batch",
        "ms",
        "ns a pixel",
        "Of the peak",
        *["Over the best forced"] * has_strategies,
    )
    for variant, random_case in zip(
        VARIANTS, generate_random_cases(len(VARIANTS), int(seed)), strict=True
    ):
        case = adjust_case(random_case, variant)
        images = case.generate_images()
        plan, time, best_time = time_strategies(build_definition(case, variant), target, images)
        multiply_adds = plan.cost.multiply_adds / plan.chunk_size * len(images)
        peak_fractions.append(multiply_adds / time * 1000 / peak)
        slowdowns.append(time / best_time - 1)
        cells = f"{time:.3g}", f"{time * 1e6 / images.size:.0f}", f"{peak_fractions[-1]:.0%}"
        print_row(variant, case, *cells, *[f"{slowdowns[-1]:+.0%}"] * has_strategies)
    print(f"\nThe peak is {peak / 1e9:.0f} G multiply-adds a second.")
    print(f"The median network reaches {statistics.median(peak_fractions):.0%} of it.")
    if has_strategies:
        close_count = sum(slowdown <= 0.15 for slowdown in slowdowns)
        print(f"{close_count} of {len(slowdowns)} plans are within 15% of the best strategy.")
