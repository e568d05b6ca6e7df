"""The alternative algorithms for convolving with one scale's wavelets.

A strategy takes a `Convolution` and yields `ConvolutionSchedule`s, or raises
`UnsupportedConvolutionError` with the reason.
"""

from scatgraph.backends.tensor.lowering.strategies.convolution import Strategy
from scatgraph.backends.tensor.lowering.strategies.cosine import generate_cosine_schedules
from scatgraph.backends.tensor.lowering.strategies.decimated import generate_decimated_schedules
from scatgraph.backends.tensor.lowering.strategies.direct import generate_direct_schedules
from scatgraph.backends.tensor.lowering.strategies.fourier import generate_fourier_schedules
from scatgraph.backends.tensor.lowering.strategies.tiles import generate_tiles_schedules

STRATEGIES: dict[str, Strategy] = {
    "direct": generate_direct_schedules,
    "cosine": generate_cosine_schedules,
    "fourier": generate_fourier_schedules,
    "tiles": generate_tiles_schedules,
    "decimated": generate_decimated_schedules,
}
