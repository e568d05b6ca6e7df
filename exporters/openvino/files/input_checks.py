"""Checks a decoded image against a model's input."""

from typing import Any

import numpy as np

MAX_OUTLIER_FRACTION = 0.05


def check_samples(samples: np.ndarray, input_metadata: dict[str, Any]) -> None:
    """Raise ValueError unless the model takes the (height, width, channels) `samples` in [0, 1].

    `input_metadata` is the model's `scatgraph.input` entry.
    """
    _check_size(samples.shape[:2], input_metadata)
    if pixel_scale := input_metadata.get("pixel_scale"):
        _check_pixel_scale(samples, pixel_scale)


def _check_pixel_scale(samples: np.ndarray, pixel_scale: dict[str, Any]) -> None:
    """Raise ValueError if `samples` cannot be at the scale of the training images."""
    levels = np.rint(65535 * samples[..., :3])
    is_16_bit = (levels % 257).any()  # multiples of 257 are the 16-bit form of an 8-bit image
    if training_bits := pixel_scale["significant_bits"]:
        limit = 2 * 2**training_bits if is_16_bit else 0
        if np.count_nonzero(levels > limit) > MAX_OUTLIER_FRACTION * np.count_nonzero(levels):
            raise ValueError(
                f"it uses the full range of {16 if is_16_bit else 8} bits, but the model was"
                f" fitted on {training_bits}-bit data in 16-bit samples"
            )
        return
    is_fitted_on_16_bit = "uint16" in pixel_scale["dtypes"] or pixel_scale["white_level"] == 65535
    if is_16_bit and levels.max() < 2**14 and not is_fitted_on_16_bit:
        raise ValueError(
            "it uses at most 14 of its 16 bits, but the model was fitted on full-range images;"
            " rescale it to 0..65535"
        )


def _check_size(size: tuple[int, ...], input_metadata: dict[str, Any]) -> None:
    """The graphs reject these sizes too, but OpenVINO's error does not state the image's size."""
    fit, max_side = input_metadata["fit"], input_metadata["max_side"]
    shape = tuple(input_metadata["shape" if fit else "min_shape"])
    actual, expected = (f"{height}x{width}" for height, width in (size, shape))
    is_smaller = np.less(size, shape).any()
    if max(size) > max_side:
        raise ValueError(f"it is {actual}, and the limit is {max_side} pixels a side")
    if fit is None and is_smaller:
        raise ValueError(f"the network takes images of at least {expected}, not {actual}")
    if fit == "exact" and size != shape:
        raise ValueError(
            f"the network takes images of {expected}, not {actual};"
            " export it with --fit crop or resize"
        )
    if fit == "crop" and is_smaller:
        raise ValueError(
            f"{actual} is too small to crop to {expected}; export it with --fit resize"
        )
