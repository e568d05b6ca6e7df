"""Measures the peak resident memory and the throughput of the whole `scatgraph run` command.

python -m benchmarks.streaming
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import print_header, print_row

IMAGE_COUNTS = (10_000, 100_000)
SPEC = {"input": {"shape": [32, 32]}, "layers": [{"op": "scattering", "scales": 3}]}


def write_inputs(directory: Path, image_count: int) -> None:
    (directory / "net.json").write_text(json.dumps(SPEC))
    images = np.random.default_rng(0).integers(0, 256, (image_count, 32, 32), np.uint8)
    np.save(directory / "stack.npy", images)
    (directory / "images").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"images/{index:06}.png")


def measure_command(directory: Path, source: str) -> tuple[float, float]:
    """Return the command's peak memory in megabytes and its duration in seconds."""
    command = [sys.executable, "-m", "scatgraph", "run", "net.json", source, "-o", "out.npy"]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(process.communicate()[1])
    return usage.ru_maxrss * 1024 / 1e6, time.perf_counter() - start


if __name__ == "__main__":
    print_header("Input", "Images", "Peak memory, MB", "Images per second")
    for image_count in IMAGE_COUNTS:
        with tempfile.TemporaryDirectory() as name:
            # Write in another process, because a child inherits its parent's peak memory.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_inputs, Path(name), image_count).result()
            for label, source in [("PNG files", "images"), ("One .npy", "stack.npy")]:
                megabytes, seconds = measure_command(Path(name), source)
                print_row(
                    label, f"{image_count:,}", f"{megabytes:.0f}", f"{image_count / seconds:,.0f}"
                )
