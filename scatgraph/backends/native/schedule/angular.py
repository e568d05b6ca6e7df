"""Schedules the angular convolution that a wavelet step may have, on tiles of responses."""

from collections.abc import Iterator, Sequence

import numpy as np

from scatgraph.backends.native.codegen.fft import count_arithmetic
from scatgraph.backends.native.kernels.angular import convolve_angles
from scatgraph.backends.native.program import Region
from scatgraph.backends.native.schedule.convolution import TileConvolution
from scatgraph.filters.angular import GroupFilter


class AngularMixer:
    """Computes the responses at every input angle, and their moduli after the angular filters."""

    def __init__(
        self,
        convolution: TileConvolution,
        group_filter: GroupFilter,
        orientation_count: int,
        sums_angles: bool = False,
    ) -> None:
        self._convolution, self._filter = convolution, group_filter
        self._orientation_count, self._sums_angles = orientation_count, sums_angles
        angle_count, filter_count = group_filter.bank.angle_count, group_filter.filter_count
        self.plane_count = filter_count * (1 if sums_angles else angle_count)
        self.packed_count = filter_count if sums_angles else group_filter.output_count
        # The padding keeps the tiles of different angles in different cache sets.
        self._response_size = 2 * (convolution.plane_size + convolution.lane_count)
        self._responses = convolution.stage.allocate_scratch(
            group_filter.input_count * self._response_size
        )
        self._arguments = {
            "responses": self._responses,
            "point_count": convolution.plane_size // convolution.lane_count,
            "angle_offsets": np.arange(angle_count)
            % group_filter.input_count
            * self._response_size,
            "filters": group_filter.responses / angle_count,
            "filter_count": filter_count,
            "plane_stride": convolution.plane_size,
            "angle_count": angle_count,
        }

    def list_responses(self, orientation: int) -> list[tuple[int, Region]]:
        """Return, for each input angle, its wavelet's orientation and its tile of responses."""
        return [
            (
                (orientation + angle * self._filter.rotates) % self._orientation_count,
                self._responses.shift(angle * self._response_size),
            )
            for angle in range(self._filter.input_count)
        ]

    def add_responses(self, spectra: Sequence[Region], orientation: int) -> dict[str, object]:
        """Add the spatial convolutions, and return the arguments of a kernel that mixes them."""
        convolution, angle_count = self._convolution, self._filter.bank.angle_count
        for spectrum, (rotated, target) in zip(
            spectra, self.list_responses(orientation), strict=True
        ):
            convolution.add_responses(spectrum, rotated, target)
        point_operations = (
            angle_count * (self._filter.filter_count + 1) * (count_arithmetic(angle_count) + 4)
        )
        convolution.stage.job_operations += (
            convolution.plane_size // convolution.lane_count * point_operations
        )
        # A wavelet that is rotated by a half turn is its own conjugate.
        rotations = orientation + np.arange(angle_count) * self._filter.rotates
        return self._arguments | {"signs": (-1.0) ** (rotations // self._orientation_count)}

    def add_moduli(self, spectra: Sequence[Region]) -> Iterator[tuple[int, Region]]:
        """Yield each orientation and its planes of moduli, which stay valid until the next."""
        stage = self._convolution.stage
        planes = stage.allocate_scratch(self.plane_count * self._convolution.plane_size)
        for orientation in range(self._orientation_count):
            arguments = self.add_responses(spectra, orientation)
            stage.add_call(
                convolve_angles, target=planes, sums_angles=self._sums_angles, **arguments
            )
            yield orientation, planes
