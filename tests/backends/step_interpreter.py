"""A float64 interpreter of the step graph before passes. It shares no code with any back end."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scatgraph.filters.kernel import Taps
from scatgraph.sampling.grid import PLANE
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL, COMPLEX, PACKED, PATH

BATCH = "batch"
POINTWISE_FUNCTIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "select": lambda values, weight: np.where(weight > 0, values, 0),
    "relu": lambda values: np.maximum(values, 0),
    "signed root": lambda values: np.sign(values) * np.sqrt(abs(values)),
    "log": lambda values, floor: np.log(abs(values) + floor),
    "ratio": lambda values, parent, floor: values / (abs(parent) + floor),
    "mean": lambda *copies: np.mean(copies, axis=0),
}


def interpret_steps(graph, **inputs):
    """Return the outputs of the step `graph` for the batches `inputs`, both by name."""
    values = {}
    for step in graph.steps:
        if isinstance(step, ops.Input):
            array, axes = np.asarray(inputs[step.name], float), get_axes(step)
        else:
            operands = [(values[operand], get_axes(operand)) for operand in step.operands]
            array, axes = evaluate_step(step, operands)
        values[step] = align_axes(array, axes, get_axes(step))
        assert values[step].shape[step.type.is_batched :] == step.type.shape, step
    return {name: values[step] for name, step in graph.outputs.items()}


def get_axes(step):
    return [BATCH] * step.type.is_batched + list(step.type.axes)


def align_axes(array, axes, target_axes):
    """Transpose `array` from `axes` to `target_axes`, adding and removing axes of length 1."""
    sizes = dict(zip(axes, array.shape, strict=True))
    order = [axes.index(axis) for axis in target_axes if axis in axes]
    order += [index for index, axis in enumerate(axes) if axis not in target_axes]
    return array.transpose(order).reshape([sizes.get(axis, 1) for axis in target_axes])


def move_axes_last(array, axes, last_axes):
    """Return `array` with `last_axes` last, and the names of its other axes."""
    other_axes = [axis for axis in axes if axis not in last_axes]
    return align_axes(array, axes, [*other_axes, *last_axes]), other_axes


def evaluate_step(step, operands):
    """Return the result of `step`. It and each of `operands` is an array and its axis names."""
    match step:
        case ops.Parameter():
            return np.asarray(step.array, float), get_axes(step)
        case ops.SelectPaths():
            array, axes = move_axes_last(*operands[0], [PATH])
            shape = *array.shape[:-1], *(step.type.sizes[axis] for axis in step.path_axes)
            return array[..., step.indices].reshape(shape), [*axes, *step.path_axes]
        case ops.Linear():
            return functools.reduce(apply_operator, step.operators, operands[0])
        case ops.Maximum():
            reduce_cells = functools.partial(apply_operator, product=compute_masked_maximum)
            return functools.reduce(reduce_cells, step.operators, operands[0])
        case ops.WaveletConvolution():
            source = functools.reduce(apply_operator, step.prologue, operands[0])
            planes, axes = move_axes_last(*source, PLANE)
            is_dense = isinstance(step.kernel, Taps) and step.kernel.spacing == 1
            convolve = convolve_taps if is_dense else convolve_spectrum
            responses = convolve(planes, step.kernel, step.samplings)
            parts = np.stack([responses.real, responses.imag])
            return parts, [COMPLEX, *axes, step.orientation_axis, *PLANE]
        case ops.AngularConvolution():
            return convolve_angles(step, *operands[0])
        case ops.Modulus():
            parts, axes = move_axes_last(*operands[0], [COMPLEX])
            return np.linalg.norm(parts, axis=-1), axes
        case ops.Moment():
            return step.total_factor * compute_moment(step, operands), get_axes(step)
        case ops.Pointwise():
            arrays = (align_axes(*operand, get_axes(step)) for operand in operands)
            return POINTWISE_FUNCTIONS[step.function](*arrays, *step.constants), get_axes(step)
        case ops.Correlation():
            return correlate_maps(step.strides, *(array for array, _ in operands)), get_axes(step)
        case ops.ConcatPaths():
            return concatenate_paths(step, operands)
    raise NotImplementedError(f"the interpreter does not support {step}")


def apply_operator(operand, operator, product=np.inner):
    array, axes = move_axes_last(*operand, list(operator.input_axes))
    outer_shape = array.shape[: len(axes)]
    result = product(array.reshape(*outer_shape, -1), operator.to_dense())
    shape = *outer_shape, *operator.output_sizes.values()
    return result.reshape(shape), [*axes, *operator.output_axes]


def compute_masked_maximum(vectors, matrix):
    return np.where(matrix != 0, vectors[..., None, :], -np.inf).max(axis=-1)


def extend_planes(planes, samplings, positions):
    """Return `planes` at the row and column `positions`, under the boundary condition."""
    rows, columns = (
        sampling.resolve_positions(indices)
        for sampling, indices in zip(samplings, positions, strict=True)
    )
    return planes[..., rows[:, None], columns] * np.outer(rows >= 0, columns >= 0)


def convolve_taps(planes, taps, samplings):
    """Evaluate the convolution's defining sum at each output position."""
    positions = [
        np.rint(sampling.positions[:, None] - taps.get_offsets(axis)).astype(int).ravel()
        for axis, sampling in enumerate(samplings)
    ]
    patches = extend_planes(planes, samplings, positions).reshape(
        *planes.shape[:-2], samplings[0].count, taps.shape[0], samplings[1].count, taps.shape[1]
    )
    return np.einsum("...rucv,fuv->...frc", patches, taps.values, optimize=True)


def convolve_spectrum(planes, kernel, samplings):
    """Convolve with a kernel that is defined by its Fourier transform, using dense DFTs."""
    positions, frequencies, analyses, syntheses = [], [], [], []
    for axis, sampling in enumerate(samplings):
        start, period = 0, sampling.length
        if sampling.boundary != "periodic":
            start = -kernel.shape[axis] * kernel.spacing if isinstance(kernel, Taps) else 0
            period = 2 * (sampling.length - start)
        bins = np.arange(-(period // 2), period // 2 + 1)
        weights = np.where(2 * abs(bins) == period, 0.5, 1) / period  # Nyquist appears twice
        positions.append(start + np.arange(period))
        frequencies.append(2 * np.pi * bins / period)
        analyses.append(weights[:, None] * np.exp(-1j * np.outer(frequencies[-1], positions[-1])))
        syntheses.append(np.exp(1j * np.outer(sampling.positions, frequencies[-1])))
    spectrum = analyses[0] @ extend_planes(planes, samplings, positions) @ analyses[1].T
    filtered = spectrum[..., None, :, :] * kernel.compute_response(*frequencies)
    return syntheses[0] @ filtered @ syntheses[1].T


def convolve_angles(step, array, axes):
    array, axes = move_axes_last(array, axes, [COMPLEX, step.orientation_axis, step.angle_axis])
    weights = step.filter.build_weights()
    orientation_count, angle_count = array.shape[-2:]
    if step.filter.rotates:
        rolled = [np.roll(array[..., angle], -angle, axis=-1) for angle in range(angle_count)]
        array = np.stack(rolled, axis=-1)
    else:
        weights = weights.repeat(orientation_count, axis=1)
    result = np.einsum("...qra,zrpqa->...zrp", array, weights, optimize=True)
    return result, [*axes, COMPLEX, step.orientation_axis, PACKED]


def compute_moment(step, operands):
    kept_axes = get_axes(step)
    flattened = []
    for array, axes in operands:
        array = align_axes(array, axes, list(dict.fromkeys(kept_axes + axes)))
        flattened.append(array.reshape(*array.shape[: len(kept_axes)], -1))
    values = np.concatenate(flattened, axis=-1)
    if step.kind == "first":
        return values[..., 0]
    if step.kind == "mean":
        return values.mean(axis=-1)
    if step.kind == "center":
        mean = values.mean(axis=-1)
        margin = ops.CENTER_MARGIN * abs(mean)
        return values[..., 0].clip(mean - margin, mean + margin)
    power = {"magnitude": 1, "root mean square": 2}[step.kind]
    statistic = (abs(values) ** power).mean(axis=-1) ** (1 / power)
    return np.where(statistic == 0, 1, statistic)


def correlate_maps(strides, maps, weights, pointwise_weights=None):
    patches = sliding_window_view(maps, weights.shape[2:], axis=(2, 3))
    patches = patches[:, :, :: strides[0], :: strides[1]]
    if pointwise_weights is None:
        return np.einsum("nircuv,oiuv->norc", patches, weights)
    patches = patches.repeat(len(weights) // maps.shape[1], axis=1)
    depthwise = np.einsum("nfrcuv,fuv->nfrc", patches, weights[:, 0])
    return np.einsum("nfrc,of->norc", depthwise, pointwise_weights[:, :, 0, 0])


def concatenate_paths(step, operands):
    plane_axes = [axis for axis in PLANE if axis in step.type.axes]
    plane_shape = [step.type.sizes[axis] for axis in plane_axes]
    blocks = []
    for operand, path_axes in zip(operands, step.path_axes, strict=True):
        array = align_axes(*operand, [BATCH, CHANNEL, *path_axes, *plane_axes])
        blocks.append(array.reshape(*array.shape[:2], -1, *plane_shape))
    paths = np.concatenate(blocks, axis=2)[:, :, step.order]
    return paths.reshape(len(paths), -1, *plane_shape), [BATCH, CHANNEL, *plane_axes]
