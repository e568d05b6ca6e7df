"""Gives examples their masks, and decides which class each pixel value of a mask denotes."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.errors import InputError
from scatgraph.graph.parameters import ClassName
from scatgraph.learn.examples import ANOMALY_CLASSES, Examples
from scatgraph.learn.label_mask import UNLABELLED, LabelMask
from scatgraph.learn.mask_decoder import COLOUR_OFFSET, MaskSource

type MaskSources = Sequence[MaskSource | None]

# Black or white that covers more of the masks than this may be the canvas of a few strokes.
_MAX_BACKGROUND_FRACTION = 0.7
# Anti-aliasing makes many values that never fill a 2x2 block.
_MAX_THIN_VALUES = 8
# Larger values are grey levels, unless there are so many that they can only be indices.
_MAX_CLASS_INDEX = 64
_log = logging.getLogger("scatgraph")


class _ScannedMask(NamedTuple):
    name: str
    decode: Callable[[], Integers]
    pixel_counts: dict[int, int]  # by value, in ascending order
    solid_values: set[int]  # those that fill a 2x2 block

    def build_label_mask(self, class_indices: dict[int, int]) -> LabelMask:
        indices = [class_indices.get(value, UNLABELLED) for value in self.pixel_counts]
        values = np.array(list(self.pixel_counts))
        return LabelMask(f"the mask {self.name}", self.decode, values, np.array(indices))


def attach_defect_masks(examples: Examples, sources: MaskSources, is_labelled: bool) -> Examples:
    """Return `examples` with masks whose non-zero pixels are defective.

    Unless the images are labelled already, an image with such pixels becomes defective.
    """
    masks = tuple(
        mask and mask.build_label_mask({value: int(value > 0) for value in mask.pixel_counts})
        for mask in _scan_masks(examples, sources, use_indices=False)
    )
    has_defects = np.array([mask is not None and mask.class_indices.any() for mask in masks], int)
    labels = examples.labels if is_labelled else has_defects
    return replace(examples, labels=labels, classes=ANOMALY_CLASSES, masks=masks)


def attach_class_masks(
    sets: Sequence[tuple[Examples, MaskSources]], unlabelled: int | str | None
) -> list[Examples]:
    """Return a training set and any test set with their masks, whose values are read jointly.

    A set with no sources keeps its labels. The others lose their images without labelled pixels.
    """
    use_indices = _has_common_palette([x for _, sources in sets for x in sources if x])
    scans = [_scan_masks(examples, sources, use_indices) for examples, sources in sets]
    masks = [mask for scan in scans for mask in scan if mask]
    set_counts = [
        sum((Counter(mask.pixel_counts) for mask in scan if mask), Counter[int]())
        for scan in scans
        if scan
    ]
    counts = sum(set_counts, Counter[int]())
    _reject_antialiasing(masks, counts)
    ignored = {UNLABELLED, _select_unlabelled_value(set_counts, unlabelled)}
    values = sorted(set(counts) - ignored)
    is_coloured = max(values, default=0) >= COLOUR_OFFSET
    names: dict[int, ClassName] = {x: _format_colour(x) if is_coloured else x for x in values}
    if not scans[0]:
        names = _match_training_classes(names, sets[0][0].classes, first_index=int(0 in ignored))
    return [
        _label_examples(examples, scan, names) if scan else examples
        for (examples, _), scan in zip(sets, scans, strict=True)
    ]


def _scan_masks(
    examples: Examples, sources: MaskSources, use_indices: bool
) -> list[_ScannedMask | None]:
    def scan_mask(source: MaskSource, index: int) -> _ScannedMask:
        decode = source.decode_indices if use_indices else source.decode_values
        pixels, image = decode(), examples.images.records[index]
        if pixels.shape != image.shape[1:]:
            raise InputError(
                "the mask {} is {}x{}, but its image is {}x{} (height x width)".format(
                    source.name, *pixels.shape, *image.shape[1:]
                )
            )
        values, counts = np.unique(pixels, return_counts=True)
        is_flat = pixels[:, 1:] == pixels[:, :-1]
        is_solid = is_flat[1:] & is_flat[:-1] & (pixels[1:, 1:] == pixels[:-1, 1:])
        pixel_counts = dict(zip(values.tolist(), counts.tolist(), strict=True))
        solid_values = set(np.unique(pixels[1:, 1:][is_solid]).tolist())
        return _ScannedMask(source.name, decode, pixel_counts, solid_values)

    return [source and scan_mask(source, index) for index, source in enumerate(sources)]


def _has_common_palette(sources: Sequence[MaskSource]) -> bool:
    """Return whether all `sources` are indexed, and each index has one colour in all of them."""
    colours: dict[int, int] = {}
    for source in sources:
        values = source.decode_values()  # this reports an unreadable file
        if not source.is_indexed:
            return False
        indices, positions = np.unique(source.decode_indices(), return_index=True)
        for index, colour in zip(indices.tolist(), values.flat[positions].tolist(), strict=True):
            if colours.setdefault(index, colour) != colour:
                return False
    return True


def _reject_antialiasing(masks: Sequence[_ScannedMask], counts: Counter[int]) -> None:
    thin_values = set(counts).difference(*(mask.solid_values for mask in masks))
    if len(thin_values) > _MAX_THIN_VALUES:
        worst = max(masks, key=lambda mask: len(mask.pixel_counts))
        raise InputError(
            f"the mask {worst.name} has {len(worst.pixel_counts)} distinct values, and each would"
            " be a class; draw and resize masks without anti-aliasing"
        )


def _select_unlabelled_value(set_counts: list[Counter[int]], unlabelled: int | str | None) -> int:
    """Return the value besides UNLABELLED that has no class, or else UNLABELLED."""
    if unlabelled is not None:
        return _parse_value(str(unlabelled))
    values = sorted(set().union(*set_counts) - {UNLABELLED})
    # White is a class beside black alone, and among grey levels such as 0, 128 and 255.
    has_indices = len(values) > 1 and 0 < values[-2] < max(_MAX_CLASS_INDEX, 2 * len(values))
    if has_indices and values[-1] in (255, 65535):
        _log.info("the mask value %d marks unlabelled pixels", values[-1])
        return values[-1]
    counts = set_counts[0]  # complete test masks would hide the canvas of the training masks
    ((value, count),) = counts.most_common(1)
    is_dominant = count > _MAX_BACKGROUND_FRACTION * counts.total()
    if value in (0, 255) and is_dominant and len(values) > 2:
        raise InputError(
            f"the value {value} ({'white' if value else 'black'}) covers"
            f" {count / counts.total():.0%} of the masks, so it may be a class or mark unlabelled"
            f" pixels; set unlabelled (--unlabelled) to {value}, or to 'none' if it is a class"
        )
    return UNLABELLED


def _parse_value(text: str) -> int:
    if text.lower() == "none":
        return UNLABELLED
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise InputError(f"unlabelled must be an integer, a colour '#rrggbb' or 'none', not {text}")
    red, green, blue = bytes.fromhex(text[1:])
    return red if red == green == blue else COLOUR_OFFSET + int(text[1:], 16)


def _format_colour(value: int) -> str:
    return f"#{value - COLOUR_OFFSET if value >= COLOUR_OFFSET else value * 0x010101:06x}"


def _match_training_classes(
    names: dict[int, ClassName], classes: Sequence[ClassName], first_index: int
) -> dict[int, ClassName]:
    """Return the one of `classes` for each mask value: by its name, or else by its position."""
    by_key: dict[ClassName, ClassName]
    if all(str(name).isdecimal() for name in classes):
        by_key = {int(name): name for name in classes}
    else:
        by_key = {name: name for name in classes}
        by_key.update(enumerate(classes, first_index))
    if unknown := [name for name in names.values() if name not in by_key]:
        numbering = ", ".join(f"{k} for {v}" for k, v in by_key.items() if isinstance(k, int))
        raise InputError(
            f"the test masks' value {unknown[0]} is not a training class; use {numbering}"
        )
    return {value: by_key[name] for value, name in names.items()}


def _label_examples(
    examples: Examples, masks: Sequence[_ScannedMask | None], names: dict[int, ClassName]
) -> Examples:
    """Return the examples with labelled pixels. An image's label is its most common class."""
    kept = {i: x for i, x in enumerate(masks) if x and x.pixel_counts.keys() & names.keys()}
    if not kept:
        raise InputError(f"no pixel is labelled in the masks of {examples.names[0]} and the others")
    if skipped_count := len(examples) - len(kept):
        first_name = next(name for i, name in enumerate(examples.names) if i not in kept)
        _log.info(
            "skipped %d images without labelled pixels, such as %s", skipped_count, first_name
        )
    classes = sorted({names[x] for mask in kept.values() for x in mask.pixel_counts if x in names})
    indices = {value: classes.index(name) for value, name in names.items() if name in classes}
    labels = [
        indices[max(filter(indices.__contains__, x.pixel_counts), key=x.pixel_counts.__getitem__)]
        for x in kept.values()
    ]
    return replace(
        examples.select_for_training(np.array(list(kept))),
        labels=np.array(labels),
        classes=tuple(classes),
        masks=tuple(mask.build_label_mask(indices) for mask in kept.values()),
    )
