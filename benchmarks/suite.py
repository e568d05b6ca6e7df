"""Times scatgraph against the fastest of Kymatio's front ends, and prints a table of ratios.

python -m benchmarks.suite [SUITE] [--only NAME ...] [--chart FILE]
"""

import argparse
import statistics
from typing import NamedTuple

from benchmarks.chart import save_chart
from benchmarks.implementations import IMPLEMENTATIONS, Case, generate_random_cases
from benchmarks.timing import print_header, print_row, time_implementations

TRANSLATION = [
    Case((1, 1, 32, 32), 2),
    Case((256, 1, 28, 28), 3),
    Case((128, 3, 32, 32), 2),
    Case((128, 1, 36, 36), 2, 12),
    Case((32, 1, 45, 52), 3),
    Case((32, 1, 64, 64), 3),
    Case((8, 1, 128, 128), 4),
    Case((4, 1, 201, 253), 4),
    Case((2, 3, 224, 224), 3),
    Case((4, 1, 256, 256), 4),
    Case((1, 1, 480, 640), 4),
]
# Batches that saturate a GPU.
LARGE_BATCHES = [
    Case((128, 3, 32, 32), 2),
    Case((4096, 1, 28, 28), 3),
    Case((1024, 1, 64, 64), 3),
    Case((256, 1, 128, 128), 4),
    Case((32, 3, 224, 224), 3),
]
KYMATIO = ("Kymatio jax",)  # the fastest front end, as the suite "kymatio" shows
DEFAULT_IMPLEMENTATIONS = ("native", "native-kymatio", "kernel-library", "bare-file", "joint")


class Suite(NamedTuple):
    cases: list[Case]
    implementations: tuple[str, ...]
    baselines: tuple[str, ...] = KYMATIO


TRAINING = ("torch-training", "torch-training-kymatio"), ("Kymatio torch-training",)
SUITES = {
    "translation": Suite(TRANSLATION, DEFAULT_IMPLEMENTATIONS),
    "random": Suite(list(generate_random_cases(12, seed=7)), DEFAULT_IMPLEMENTATIONS),
    "kymatio": Suite(TRANSLATION[::4], ("Kymatio torch", "Kymatio numpy")),
    "rotation": Suite(
        [Case((1, 1, 200, 200), 4), Case((8, 1, 200, 200), 4), Case((64, 1, 64, 64), 3)],
        ("joint", "separable", "product"),
    ),
    "filter_bank": Suite(
        [Case((8, 1, 128, 128), 2, 6), Case((4, 1, 256, 256), 2, 6), Case((8, 1, 128, 128), 2)],
        ("filter-bank", "torchwavelets"),
    ),
    "runtimes": Suite(TRANSLATION[::2], ("native", "torch", "jax", "onnx", "numpy", "openvino")),
    "training": Suite(TRANSLATION[::2], *TRAINING),
}


def compare_implementations(cases, implementations, baselines):
    """Print a table of times, and return each case's speedups over the fastest baseline."""
    print_header("Batch", *(f"{name}, ms" for name in baselines), *implementations)
    speedups = {}
    for case in cases:
        times = time_implementations(
            [IMPLEMENTATIONS[name] for name in (*baselines, *implementations)], case
        )
        baseline_times, candidate_times = times[: len(baselines)], times[len(baselines) :]
        speedups[case] = [min(baseline_times) / time for time in candidate_times]
        cells = (
            f"{ratio:.1f}× ({ms:.3g} ms)"
            for ratio, ms in zip(speedups[case], candidate_times, strict=True)
        )
        print_row(case, *(f"{ms:.3g}" for ms in baseline_times), *cells)
    means = map(statistics.geometric_mean, zip(*speedups.values(), strict=True))
    print_row("Geometric mean", *[""] * len(baselines), *(f"**{mean:.1f}×**" for mean in means))
    return speedups


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", nargs="?", default="translation", choices=SUITES)
    parser.add_argument(
        "--only", nargs="+", choices=IMPLEMENTATIONS, help="the implementations to time"
    )
    parser.add_argument("--chart", metavar="FILE", help="also save a chart of the ratios")
    options = parser.parse_args()
    cases, implementations, baselines = SUITES[options.suite]
    implementations = options.only or implementations
    ratios = compare_implementations(cases, implementations, baselines)
    if options.chart:
        save_chart(ratios, implementations, options.chart)
