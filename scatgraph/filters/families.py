"""The wavelet families by name, and the defaults of a filter bank's fields."""

import math

from scatgraph.filters.bank import Bank
from scatgraph.filters.cascade import Cascade
from scatgraph.filters.cauchy import Cauchy
from scatgraph.filters.kymatio import Kymatio
from scatgraph.filters.morlet import Gabor, Morlet

FAMILIES: dict[str, type[Bank]] = {
    bank.family: bank for bank in (Morlet, Gabor, Cauchy, Cascade, Kymatio)
}


def make_bank(
    scales: int,
    orientations: int = 8,
    per_octave: int = 1,
    wavelet: str = "morlet",
    sigma: float | None = None,
    xi: float | None = None,
    slant: float | None = None,
) -> Bank:
    return FAMILIES[wavelet](
        octaves=scales,
        orientations=orientations,
        per_octave=per_octave,
        sigma=sigma or 0.8 * math.sqrt(per_octave),
        xi=xi or (1 + 2 ** (-1 / per_octave)) * math.pi / 2,
        slant=slant or 4 / orientations,
    )
