"""`synthesize`."""

from scatgraph.api.network import Network
from scatgraph.arrays import Floats
from scatgraph.inputs.preprocessing import ImageSource
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.document import SpecLike
from scatgraph.synthesis.synthesizer import synthesize_image
from scatgraph.synthesis.target import read_target


def synthesize(
    spec: SpecLike | Network,
    image: ImageSource,
    seed: int = 0,
    *,
    iterations: int = 300,
    match_moments: bool = True,
    threads: int | None = None,
    progress: bool = True,
) -> Floats:
    """Generate an image that has the features of `image`, by gradient descent from noise.

    Global averages give a new sample of the same texture or field, and local maps a reconstruction.

    Args:
        spec: A spec, in any form that `compile` takes, or a network, which may be fitted.
        image: One image: an array, a path, a PIL image or a `DataArray`.
        seed: The seed of the initial noise.
        iterations: The number of L-BFGS iterations.
        match_moments: Whether to match, besides the features, each channel's mean, skewness and
            power in each half octave of frequency.
        threads: The number of threads. The default is the number of usable cores.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        Floats in the units of `image`, or from 0 to 1 if it has unsigned pixels. The shape is
        (C, H, W), or (H, W) for one channel, or that of `image` if it adds only leading axes.
    """
    definition = spec.definition if isinstance(spec, Network) else ModelDefinition.read(spec)
    model, target = CompiledModel(definition, threads=threads), read_target(image, definition)
    result = synthesize_image(model, target, seed, iterations, match_moments, progress)
    result = result[0] if len(result) == 1 else result
    shape = tuple(getattr(image, "shape", ()))
    return result.reshape(shape) if shape[-result.ndim :] == result.shape else result
