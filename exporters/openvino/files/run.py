"""Print each image's answer, or with -o write the model's outputs."""

import argparse
import hashlib
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from decoder import decode_image
from input_checks import check_samples
from network import Network
from PIL import Image
from report import format_answer

# The SHA-256 of each file that a bundle wrote to the directory. No other file is replaced.
CHECKSUM_FILE_NAME = ".scatgraph-checksums"
DECODING_ERRORS = OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", metavar="IMAGE")
    parser.add_argument("-o", "--output", type=Path, metavar="DIRECTORY")
    parser.add_argument(
        "--details", action="store_true", help="add the scores, the target names or the threshold"
    )
    parser.add_argument(
        "--min-probability", type=float, metavar="P", help='print "unknown" below this probability'
    )
    options = parser.parse_args()
    try:
        if not options.output:
            print_answers(Network(), options.paths, options.min_probability, options.details)
        elif options.details or options.min_probability is not None:
            raise ValueError(
                "-o writes the outputs unchanged; omit --details and --min-probability"
            )
        else:
            write_outputs(Network(), options.paths, options.output)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


def run_on_files(network: Network, paths: list[Path]) -> Iterator[dict[str, np.ndarray]]:
    for path in paths:
        try:
            check_samples(samples := decode_image(path), network.metadata("input"))
            outputs = network.run_on_samples(samples)
        except DECODING_ERRORS as error:
            raise ValueError(f"{path}: {error}") from None
        yield outputs


def print_answers(
    network: Network, paths: list[Path], min_probability: float | None, has_details: bool
) -> None:
    if not (answer := network.metadata("answer")):
        raise ValueError("the model outputs only features; add -o DIRECTORY")
    if min_probability is not None:
        if not answer["is_calibrated"]:
            raise ValueError("--min-probability needs a model with a `calibrate` layer")
        if not 0 <= min_probability <= 1:
            raise ValueError(f"--min-probability is from 0 to 1, not {min_probability}")
    for path, outputs in zip(paths, run_on_files(network, paths), strict=True):
        cells, details = format_answer(network, outputs, min_probability)
        print(path, *cells, *(details if has_details else ()), sep="\t")


def write_outputs(network: Network, paths: list[Path], output_directory: Path) -> None:
    checksum_path = output_directory / CHECKSUM_FILE_NAME
    output_paths = {
        name: output_directory / (re.sub(r"[/\\]", ".", name) + ".npy")
        for name in network.metadata("outputs")
    }
    checksums = checksum_path.read_text("utf-8") if checksum_path.exists() else ""
    for path in output_paths.values():
        if path.exists() and format_checksum(path.read_bytes(), path.name) not in checksums:
            raise ValueError(
                f"{path} exists, and this program did not write it; move it or change -o"
            )
    rows = list(run_on_files(network, paths))
    for path, outputs in zip(paths, rows, strict=True):
        if any(output.shape != rows[0][name].shape for name, output in outputs.items()):
            raise ValueError(
                f"{path} gives maps of another size than {paths[0]}; run each size separately"
            )
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, path in output_paths.items():
        np.save(content := io.BytesIO(), np.concatenate([outputs[name] for outputs in rows]))
        with checksum_path.open("a", encoding="utf-8") as checksum_file:
            checksum_file.write(format_checksum(content.getvalue(), path.name))
        path.write_bytes(content.getvalue())
        print(f"wrote {path}", file=sys.stderr)


def format_checksum(content: bytes, file_name: str) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {file_name}\n"


if __name__ == "__main__":
    main()
