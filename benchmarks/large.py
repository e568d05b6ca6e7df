"""Measures one large image: the time for each pixel, the peak memory, and the portable file's size.

python -m benchmarks.large [HEIGHTxWIDTH ...]
"""

import resource
import sys
import tempfile
from pathlib import Path

import scatgraph
from benchmarks.implementations import Case
from benchmarks.timing import measure_milliseconds, print_header, print_row, run_in_new_process


def measure_model_size(spec):
    with tempfile.TemporaryDirectory() as directory:
        scatgraph.compile(spec, "onnx").save(path := Path(directory, "net.onnx"))
        return f"{path.stat().st_size / 1e6:.0f} MB"


def measure_execution(case, spec, target, threads):
    """Return the time for each pixel and the peak memory of the process, as a table cell."""
    network, image = scatgraph.compile(spec, target, threads=threads), case.generate_images()
    nanoseconds = measure_milliseconds(lambda: network(image), min_runs=2) * 1e6 / image.size
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{nanoseconds:.0f} ns, {gigabytes:.2f} GB"


if __name__ == "__main__":
    print_header("Kind", "Size", "Native, one core", "Native", "ONNX", "ONNX file")
    for kind in ("translation", "joint"):
        for size in sys.argv[1:] or ["480x640", "3000x4000"]:
            case = Case((1, 1, *map(int, size.split("x"))), 4)
            spec = case.spec(kind=kind)
            configurations = [("native", 1), ("native", None), ("onnx", None)]
            cells = [run_in_new_process(measure_execution, case, spec, *x) for x in configurations]
            print_row(kind, size, *cells, run_in_new_process(measure_model_size, spec))
