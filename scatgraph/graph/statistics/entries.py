"""Lists the distinct covariances of one scale, and labels them.

A *source* is a modulus U(j, channel, angle). Sources are numbered in that order, so the sources of
a scale start with those of the scale before.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scatgraph.arrays import Integers
from scatgraph.filters.bank import Bank
from scatgraph.graph.groups import Label
from scatgraph.graph.paths import ENTRY, make_named_label


@dataclass(frozen=True)
class Entries:
    """The outputs of one statistic at one scale. Each is the mean of its terms.

    An isotropic entry has a term for each rotation, and any other has one term. `indices` holds
    the label values of the terms as (entry, term), with the unrotated term first.
    """

    statistic: str
    indices: Mapping[str, Integers]

    def __getitem__(self, name: str) -> Integers:
        return self.indices[name]

    def __len__(self) -> int:
        return len(self["j1"])

    def select(self, selection: NDArray[np.bool] | Integers) -> Entries:
        return replace(self, indices={name: x[selection] for name, x in self.indices.items()})


@dataclass(frozen=True)
class EntryLayout:
    bank: Bank
    channel_count: int  # the channels that are correlated with one another
    is_isotropic: bool
    omits_unit_entries: bool  # whether the normalisation makes the diagonal of C11 equal to 1

    @property
    def sources_per_scale(self) -> int:
        return self.channel_count * self.bank.orientations

    def estimate_entry_count(self) -> int:
        scale_count, angle_count = len(self.bank.scales), self.bank.orientations
        return (
            sum(((1 + j) * self.sources_per_scale) ** 2 for j in range(scale_count)) * angle_count
        )

    def locate_source(
        self, scales: Integers | int, channels: Integers, angles: Integers
    ) -> Integers:
        return (scales * self.channel_count + channels) * self.bank.orientations + angles

    def list_entries(self, scale: int) -> Iterator[Entries]:
        """Yield the statistics whose last wavelet has `scale`."""
        last, scales = range(scale, scale + 1), range(scale + 1)
        channels, angles = range(self.channel_count), range(self.bank.orientations)
        for statistic in "S1", "P00":
            yield self._make_entries(statistic, channel=channels, j1=last, theta1=angles)
        pairs = {"channel": channels, "channel2": channels}
        corr00 = self._make_entries("Corr00", **pairs, j1=last, theta1=angles)
        yield self._add_imaginary_parts(
            corr00.select((corr00["channel"] < corr00["channel2"])[:, 0])
        )
        two_angles = {"theta1": angles, "theta2": angles}
        yield self._add_imaginary_parts(
            self._make_entries("C01", **pairs, j1=scales, j2=last, **two_angles)
        )
        c11 = self._make_entries(
            "C11", **pairs, j1=scales, j2=scales, j3=last, **two_angles, theta3=angles
        )
        yield self._remove_redundant(self._add_imaginary_parts(c11))

    def make_labels(self, entries: Entries) -> dict[str, Label]:
        columns: dict[str, Integers] = {name: x[:, 0] for name, x in entries.indices.items()}
        labels = make_named_label("statistic", entries.statistic)
        degrees = np.degrees(self.bank.angles).round(9)
        for name, values in columns.items():
            is_constant = name.startswith("channel") and self.channel_count == 1
            if is_constant or (name == "theta1" and self.is_isotropic):
                continue
            labels[name] = Label(values.tolist(), ENTRY)
            if name.startswith("theta"):
                angle = name.replace("theta", "relative_angle" if self.is_isotropic else "angle")
                labels[angle] = Label(degrees[values].tolist(), ENTRY)
        return labels

    def _make_entries(self, statistic: str, **ranges: range) -> Entries:
        """Return the real part of every combination of `ranges`."""
        angle_count = self.bank.orientations
        rotations = np.arange(angle_count if self.is_isotropic else 1)
        ranges |= {"part": range(1)} | ({"theta1": range(1)} if self.is_isotropic else {})
        indices = {}
        for name, grid in zip(ranges, np.meshgrid(*ranges.values(), indexing="ij"), strict=True):
            values = grid.reshape(-1, 1)
            is_angle = name.startswith("theta")
            indices[name] = (
                (values + rotations) % angle_count if is_angle else values + 0 * rotations
            )
        return Entries(statistic, indices)

    def _add_imaginary_parts(self, entries: Entries) -> Entries:
        if self.is_isotropic:
            return entries
        doubled = entries.select(np.arange(len(entries)).repeat(2))
        parts = np.arange(len(doubled))[:, None] % 2
        return replace(doubled, indices={**doubled.indices, "part": parts})

    def _remove_redundant(self, c11: Entries) -> Entries:
        """Exchanging the two sources conjugates a term, so keep only one of the two orders."""
        first = self.locate_source(c11["j1"], c11["channel"], c11["theta1"])[:, 0]
        second = self.locate_source(c11["j2"], c11["channel2"], c11["theta2"])[:, 0]
        is_kept = first < second
        if not self.omits_unit_entries:
            is_kept |= (first == second) & (c11["part"][:, 0] == 0)
        if self.is_isotropic:
            # Within one scale and channel, (d2, d3) has the same terms as (-d2, d3 - d2).
            angle_count, d2, d3 = self.bank.orientations, c11["theta2"][:, 0], c11["theta3"][:, 0]
            exchanged = -d2 % angle_count * angle_count + (d3 - d2) % angle_count
            is_kept &= (second - first != d2) | (d2 * angle_count + d3 <= exchanged)
        return c11.select(is_kept)
