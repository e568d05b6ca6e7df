"""Applies a separable operator, such as the window, to tiles while they are in scratch memory."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scatgraph.arrays import Floats, Integers
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.kernels.linear import apply_banded
from scatgraph.backends.native.program import Region, Stage
from scatgraph.backends.native.schedule.filter_tables import pad_pitch
from scatgraph.backends.native.schedule.linear import PaddedRows
from scatgraph.backends.native.schedule.planar import PlanarValue
from scatgraph.backends.native.schedule.tile_loader import TileLoader
from scatgraph.backends.native.schedule.tiling import Tiling
from scatgraph.sampling.operator import Operator


class OperatorBlocks(NamedTuple):
    """An operator along one axis, as a block for each tile and the sum of the blocks' outputs."""

    blocks: Floats  # (tile, slot, input)
    outputs: Integers  # (tile, slot): the operator's output that a slot contributes to, or -1
    total: PaddedRows  # from the slots of all blocks to the operator's outputs


def split_by_tile(spatial: Sequence[Operator], tiling: Tiling) -> list[OperatorBlocks] | None:
    """Return the blocks along both axes, or None if a tile has more outputs than inputs."""
    pairs = zip(spatial, tiling.axes, strict=True)
    axes = [_split_operator(operator, axis.count, axis.valid) for operator, axis in pairs]
    return list(filter(None, axes)) if all(axes) else None


@lru_cache(maxsize=64)
def _split_operator(operator: Operator, tile_count: int, tile_size: int) -> OperatorBlocks | None:
    entries = operator.matrix.tocoo()
    output_count = entries.shape[0]
    tiles, inputs = np.divmod(entries.col.astype(np.int64), tile_size)
    keys, key_indices = np.unique(tiles * output_count + entries.row, return_inverse=True)
    key_tiles, key_outputs = np.divmod(keys, output_count)
    slots, slot_count = key_outputs, output_count
    if tile_count > 1:
        # Order each tile's outputs along the tile, and align the first tile's with the others'.
        masses = np.abs(entries.data)
        centers = np.bincount(key_indices, inputs * masses) / np.bincount(key_indices, masses)
        counts = np.bincount(key_tiles, minlength=tile_count)
        slot_count, slots = int(counts.max()), np.empty(len(keys), np.int64)
        first_keys = counts.cumsum() - counts
        slots[np.lexsort([centers, key_tiles])] = np.arange(len(keys)) - first_keys[key_tiles]
        slots[key_tiles == 0] += slot_count - counts[0]
    if slot_count > max(tile_size, 8):
        return None

    blocks, outputs = (
        np.zeros((tile_count, slot_count, tile_size)),
        np.full((tile_count, slot_count), -1),
    )
    blocks[tiles, slots[key_indices], inputs], outputs[key_tiles, slots] = entries.data, key_outputs
    total = sparse.csr_array(
        (np.ones(len(keys)), (key_outputs, key_tiles * slot_count + slots)),
        (output_count, outputs.size),
    )
    return OperatorBlocks(blocks, outputs, PaddedRows.from_matrix(total))


class TileOperator:
    """Multiplies each of a unit's `plane_count` tiles by its blocks along the rows and columns."""

    def __init__(
        self, stage: Stage, machine: Machine, rows: Floats, columns: Floats, plane_count: int
    ) -> None:
        self._stage, self._machine, self._plane_count = stage, machine, plane_count
        units = np.arange(stage.unit_count)
        lanes, (row_count, height), (column_count, width) = (
            machine.lane_count,
            rows.shape[1:],
            columns.shape[1:],
        )
        pitch = pad_pitch(width) * lanes
        narrowed = stage.allocate_scratch(plane_count * row_count * pitch)
        self.results = stage.allocate_scratch(plane_count * row_count * column_count * lanes)
        self._row_arguments = {
            **self._build_arguments(
                rows, units // len(columns) % len(rows), width * lanes, width, plane_count
            ),
            "source_line_stride": lanes,
            "source_plane_stride": height * width * lanes,
            "target": narrowed,
            "target_line_stride": lanes,
            "target_step": pitch,
            "target_plane_stride": row_count * pitch,
        }
        self._column_arguments = {
            **self._build_arguments(
                columns, units % len(columns), lanes, plane_count * row_count, 1
            ),
            "source": narrowed,
            "source_line_stride": pitch,
            "source_plane_stride": 0,
            "target": self.results,
            "target_line_stride": column_count * lanes,
            "target_step": lanes,
            "target_plane_stride": 0,
        }
        self._operations = plane_count * (
            width * np.count_nonzero(rows[0]) + row_count * np.count_nonzero(columns[0])
        )

    def add_commands(self, planes: Region) -> None:
        self._stage.job_operations += int(self._operations)
        self._stage.add_call(apply_banded, source=planes, **self._row_arguments)
        self._stage.add_call(apply_banded, **self._column_arguments)

    def _build_arguments(
        self, blocks: Floats, unit_tiles: Integers, step: int, line_count: int, plane_count: int
    ) -> dict[str, object]:
        is_read = blocks.any(axis=0)
        inputs = np.arange(blocks.shape[2])
        starts = is_read.argmax(axis=1)
        stops = np.where(is_read, inputs + 1, 0).max(axis=1)
        weights = blocks[:, (inputs >= starts[:, None]) & (inputs < stops[:, None])]
        counts = stops - starts
        sizes = self._machine.line_block_sizes
        return {
            "source_step": step,
            "line_count": line_count,
            "bands": np.stack([starts * step, counts.cumsum() - counts, counts], axis=1),
            "weights": weights
            if len(blocks) == 1
            else self._load_lane_weights(weights, unit_tiles),
            "output_count": blocks.shape[1],
            "plane_count": plane_count,
            # With fewer sums than the largest block has, the latency of additions bounds the loop.
            "block_size": min(sizes, key=lambda size: (math.ceil(line_count / size), size)),
            "has_lane_weights": len(blocks) > 1,
        }

    def _load_lane_weights(self, weights: Floats, unit_tiles: Integers) -> Region:
        (tile_count, size), lane_count = weights.shape, self._machine.lane_count
        table = PlanarValue.make_contiguous(weights, {"tile": tile_count}, (1, size))
        loader = TileLoader(self._stage, table, np.array([[0]]), np.arange(size)[None], lane_count)
        target = self._stage.allocate_scratch(size * lane_count)
        loader.add_load(table.offsets[unit_tiles], target, 0)
        return target
