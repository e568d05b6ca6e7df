"""Schedules the load of each unit's tile, with the boundary extension."""

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.native.kernels.transfer import TILE_FIELD_COUNT, load_tiles, patch_tiles
from scatgraph.backends.native.program import Region, Stage
from scatgraph.backends.native.schedule.planar import PlanarValue


class TileLoader:
    """Units are ordered by plane, then tile row, then tile column.

    `rows` and `columns` hold the sample at each position of each tile, or -1 for a zero.
    """

    def __init__(
        self, stage: Stage, value: PlanarValue, rows: Integers, columns: Integers, lane_count: int
    ) -> None:
        self._stage, self._value = stage, value
        self._shape = rows.shape[1], columns.shape[1]
        self._row_offsets = rows.clip(0) * value.pitch
        self._run_starts, loaded = _choose_runs(columns, value.plane_shape[1], lane_count)

        tiles = np.empty((len(rows), len(columns), TILE_FIELD_COUNT), int)
        tiles[..., 0] = np.arange(len(rows))[:, None] * rows.shape[1]
        tiles[..., 1] = np.arange(len(columns)) * self._run_starts.shape[1]
        self._patches = np.empty((0, 4), int)
        patterns, pattern_indices = np.unique(rows < 0, axis=0, return_inverse=True)
        for index, is_zero_row in enumerate(patterns):
            patches, bounds = _list_patches(is_zero_row, columns, loaded)
            tiles[pattern_indices == index, :, 2:] = len(self._patches) + bounds
            self._patches = np.concatenate([self._patches, patches])
        self._tile_count = len(rows) * len(columns)
        self._unit_tiles = np.tile(tiles.ravel(), stage.unit_count // self._tile_count)

    def add_load(self, plane_offsets: Integers, target: Region, pitch: int) -> None:
        arguments = {
            "source": self._value.source,
            "image_stride": self._value.image_stride,
            "unit_offsets": plane_offsets.repeat(self._tile_count),
            "unit_count": self._stage.unit_count,
            "unit_tiles": self._unit_tiles,
            "row_offsets": self._row_offsets,
            "target": target,
            "target_pitch": pitch,
        }
        if self._run_starts.size:
            row_count, column_count = self._shape
            self._stage.add_call(
                load_tiles,
                row_count=row_count,
                run_starts=self._run_starts,
                column_count=column_count,
                **arguments,
            )
        if self._patches.size:
            self._stage.add_call(patch_tiles, patches=self._patches, **arguments)


def _choose_runs(columns: Integers, plane_width: int, length: int) -> tuple[Integers, Integers]:
    """Return the starts of each tile's runs of `length`, and the sample that each column gets."""
    loaded = np.full_like(columns, plane_width)  # no sample
    if min(columns.shape[1], plane_width) < length:
        return columns[:, :0], loaded
    members = np.arange(length)
    firsts = np.arange(0, columns.shape[1], length).clip(max=columns.shape[1] - length)
    expected = columns[:, firsts[:, None] + members]
    candidates = (expected - members).clip(0, plane_width - length)
    match_counts = (candidates[..., None] + members == expected[..., None, :]).sum(axis=-1)
    starts = np.take_along_axis(candidates, match_counts.argmax(axis=-1)[..., None], -1)
    loaded[:, firsts[:, None] + members] = starts + members  # the last run is written last
    return starts[..., 0], loaded


def _list_patches(
    is_zero_row: Integers, columns: Integers, loaded: Integers
) -> tuple[Integers, Integers]:
    """Return the patches of one row of tiles, and where those of each tile start and stop."""
    edges = np.flatnonzero(np.diff(is_zero_row, prepend=~is_zero_row[0], append=~is_zero_row[-1]))
    samples = np.where(is_zero_row[edges[:-1]], -1, columns[..., None])
    tiles, positions, ranges = indices = np.nonzero(samples != loaded[..., None])
    patches = np.stack([positions, samples[indices], edges[ranges], edges[ranges + 1]], axis=1)
    return patches, np.searchsorted(tiles, np.arange(len(columns))[:, None] + [0, 1])
