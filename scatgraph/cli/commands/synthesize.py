"""The `synthesize` command."""

import sys
from pathlib import Path

from scatgraph.cli.commands.run import open_model
from scatgraph.cli.overwrite_checks import list_network_files
from scatgraph.data.image_writer import check_image_output, write_image
from scatgraph.files import check_outputs_are_not_inputs
from scatgraph.inputs.file_discovery import find_files
from scatgraph.synthesis.synthesizer import synthesize_image
from scatgraph.synthesis.target import read_target


def synthesize_file(
    source: Path,
    image_path: Path,
    output: Path,
    seed: int,
    iteration_count: int,
    matches_moments: bool,
    threads: int | None,
) -> None:
    model = open_model(source, None, "cpu", threads)
    inputs = [*list_network_files(source, model.definition.document), *find_files([image_path])]
    check_outputs_are_not_inputs([output], inputs)
    check_image_output(output, model.spec.input.channels)
    target = read_target(image_path, model.definition)
    image = synthesize_image(model, target, seed, iteration_count, matches_moments, True)
    note, minimum, maximum = "", image.min(), image.max()
    if output.suffix.lower() == ".png" and target.white_level is None:
        image = (image - minimum) / (maximum - minimum or 1)
        note = f", with black at {minimum:.6g} and white at {maximum:.6g}"
    write_image(output, image)
    print(f"wrote {output}{note}", file=sys.stderr)
