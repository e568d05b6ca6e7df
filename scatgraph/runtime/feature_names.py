"""Names for the values of a flattened output, derived from its path labels."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from scatgraph.graph.paths import Paths, Row

type NameStyle = Literal["csv", "sklearn"]


def build_feature_names(paths: Paths, map_shape: tuple[int, ...], style: NameStyle) -> list[str]:
    """Return a name such as `channel=0 order=1 j1=0 row=2 column=5` for each output value.

    Args:
        paths: The labels of the output's channels.
        map_shape: The rows and columns of each channel, or `()` for a pooled output.
        style: "csv" keeps the angle labels, to six significant digits; "sklearn" omits them.

    Returns:
        The names, in the order of the flattened output of one image.
    """
    positions = [
        _format_labels(zip(("row", "column"), index, strict=False))
        for index in np.ndindex(map_shape)
    ]
    path_labels = (_format_labels(_select_labels(path, style)) for path in paths)
    return [" ".join(labels + position) for labels in path_labels for position in positions]


def _select_labels(path: Row, style: NameStyle) -> Iterator[tuple[str, object]]:
    for name, value in path.items():
        if value is not None and not (style == "sklearn" and "angle" in name):
            yield name, f"{value:g}" if isinstance(value, float) else value


def _format_labels(labels: Iterable[tuple[str, object]]) -> list[str]:
    return [f"{name}={value}" for name, value in labels]
