"""Times the native target's first result in a new process, with an empty and a warm kernel cache.

python -m benchmarks.compiling
"""

import os
import tempfile
import time

import scatgraph
from benchmarks.suite import TRANSLATION
from benchmarks.timing import print_header, print_row, run_in_new_process


def measure_first_result(case):
    compile_network, images = scatgraph.compile, case.generate_images()
    start = time.perf_counter()
    compile_network(case.spec())(images)
    return f"{time.perf_counter() - start:.1f} s"


if __name__ == "__main__":
    print_header("Batch", "Empty cache", "Warm cache")
    for case in TRANSLATION:
        with tempfile.TemporaryDirectory() as os.environ["SCATGRAPH_CACHE_DIR"]:
            print_row(case, *(run_in_new_process(measure_first_result, case) for _ in range(2)))
