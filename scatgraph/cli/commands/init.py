"""The `init`, `sample` and `schema` commands."""

import json
import os
import sys
from importlib import resources
from itertools import takewhile
from pathlib import Path

from scatgraph.errors import ScatgraphError, format_suggestion
from scatgraph.files import replace_atomically
from scatgraph.spec.schema import build_json_schema
from scatgraph.spec.tasks import Task


def copy_bundled_spec(name: str | None, output: Path | None) -> None:
    bundled_specs = _read_bundled_specs()
    if name is None:
        if output:
            raise ScatgraphError(f"name the spec to write to {output}: {', '.join(bundled_specs)}")
        width = max(map(len, bundled_specs))
        print(
            "\n".join(
                f"{key:<{width}}  {_extract_summary(text)}" for key, text in bundled_specs.items()
            )
        )
        return
    name = name.removesuffix(".yaml")
    if name not in bundled_specs:
        raise ScatgraphError(
            f"no bundled spec is named {name!r}; {format_suggestion(name, bundled_specs)}"
        )
    output = output or Path(f"{name}.yaml")
    if os.path.lexists(output):
        raise ScatgraphError(f"{output} exists already; choose another name with -o")
    with replace_atomically(output) as file:
        file.write(bundled_specs[name].encode())
    print(f"wrote {output}", file=sys.stderr)


def write_sample_images(directory: Path, task: Task) -> None:
    from scatgraph.data.sample_datasets import SAMPLE_DATASETS, write_sample_dataset

    write_sample_dataset(directory, task)
    *paths, last_path = (str(directory / name) for name in SAMPLE_DATASETS[task].entries)
    contents = SAMPLE_DATASETS[task].description
    print(f"wrote {', '.join(paths)} and {last_path}: {contents}", file=sys.stderr)


def print_schema() -> None:
    print(json.dumps(build_json_schema(), indent=2))


def _read_bundled_specs() -> dict[str, str]:
    # In a checkout, the package's `specs` is a symbolic link to the top-level directory.
    files = sorted((resources.files("scatgraph") / "specs").iterdir(), key=lambda file: file.name)
    return {Path(f.name).stem: f.read_text("utf-8") for f in files if f.name.endswith(".yaml")}


def _extract_summary(spec: str) -> str:
    """Return the first sentence of the comment at the top of `spec`."""
    comment = takewhile(lambda line: line.startswith("#"), spec.splitlines())
    return " ".join(line.lstrip("# ") for line in comment).split(". ")[0].removesuffix(".")
