"""The rules of the heads, which turn the features of an image or of a position into an answer."""

from collections.abc import Mapping

from scatgraph.errors import SpecError
from scatgraph.graph.context import Context
from scatgraph.graph.geometry import remove_padding
from scatgraph.graph.groups import Group, Groups, Label
from scatgraph.graph.paths import merge_paths
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.length import Length, multiply_lengths
from scatgraph.spec import AffinePca, Linear, Mahalanobis, Nearest, Ridge
from scatgraph.spec.learned import AnyHead
from scatgraph.steps import ops
from scatgraph.steps.types import LABEL

type Shapes = dict[str, Mapping[str, Length]]

_SCALAR = {"one": 1}


def apply_head(layer: AnyHead, groups: Groups, context: Context) -> Groups:
    is_per_position = layer.per == "position"
    if is_per_position:
        groups = tuple(remove_padding(group, context) for group in groups)
    features = merge_paths(context.name, groups)
    if is_per_position and features.grid is None:
        raise SpecError(
            "`per: position` needs maps, but its input is averaged globally or flattened", ("per",)
        )
    axes = features.step.type.axes
    feature_count = multiply_lengths(
        length for axis, length in axes.items() if not (is_per_position and axis in PLANE)
    )
    labels = context.parameters.targets if isinstance(layer, Ridge) else context.parameters.classes
    label_count = len(labels) or (1 if isinstance(layer, Ridge) else 2)
    kind, shapes = _describe_parameters(layer, feature_count, label_count, context)
    initializer = None
    if isinstance(layer, Linear) and layer.classes:
        if not isinstance(feature_count, int):
            raise SpecError(
                "with `classes`, its number of features must not depend on the image size; set"
                " `input.shape`, or pool globally before it"
            )
        context.usage.add_weights(f"{context.name}/weight", label_count * feature_count)
        initializer = ops.UniformInitializer(layer.seed, feature_count)
    parameters = (context.make_parameter(key, initializer, **each) for key, each in shapes.items())
    has_labels = not isinstance(layer, Mahalanobis)
    step = ops.Scores(
        context.name,
        (features.step, *parameters),
        kind,
        label_count if has_labels else None,
        is_per_position,
    )
    columns = {LABEL: Label(range(label_count), LABEL)} if has_labels else {}
    return (Group(step, features.grid if is_per_position else None, context.name, columns),)


def apply_calibration(groups: Groups, context: Context) -> Groups:
    group = groups[0] if len(groups) == 1 else None
    if not (
        group
        and isinstance(scores := group.step, ops.Scores)
        and scores.kind in ("linear", "subspace", "nearest")
    ):
        raise SpecError("it must directly follow affine_pca, nearest or linear")
    is_linear = scores.kind == "linear"
    keys = "limit" if is_linear else "floor", "sharpness", "slope", "offset"
    step = ops.Scores(
        context.name,
        (
            merge_paths(context.name, groups).step,
            *(context.make_parameter(key, None, **_SCALAR) for key in keys),
        ),
        "margin probability" if is_linear else "distance probability",
        scores.label_count,
        scores.is_per_position,
    )
    return (Group(step, group.grid, context.name, group.labels),)


def _describe_parameters(
    layer: AnyHead, feature_count: Length, label_count: int, context: Context
) -> tuple[ops.HeadKind, Shapes]:
    """Return the kind of step that computes `layer`, and the axes of its parameters, in order."""
    by_feature, by_label = {"feature": feature_count}, {LABEL: label_count}

    def describe_rows(axis: str, key: str, index: int = 0) -> dict[str, Length]:
        return {axis: context.get_fitted_length(key, index), **by_feature}

    match layer:
        case Ridge(kernel="polyharmonic"):
            return "spline", {
                "mean": by_feature,
                "scale": by_feature,
                "centers": describe_rows("example", "centers"),
                "weight": {**by_label, "example": context.get_fitted_length("centers", 0)},
                "bias": by_label,
            }
        case Linear() | Ridge():
            kind: ops.HeadKind = "linear" if isinstance(layer, Linear) else "regression"
            return kind, {"weight": {**by_label, **by_feature}, "bias": by_label}
        case AffinePca():
            shapes: Shapes = {
                "unit": _SCALAR,
                "means": {**by_label, **by_feature},
                "bases": {**by_label, **describe_rows("component", "bases", 1)},
            }
            if layer.whiten:
                shapes["shared"] = describe_rows("component", "shared")
            return "subspace", shapes
        case Nearest():
            return "nearest", {
                "unit": _SCALAR,
                "centre": by_feature,
                "examples": describe_rows("example", "examples"),
                "members": {**by_label, "member": context.get_fitted_length("members", 1)},
            }
        case Mahalanobis():
            return "mahalanobis", {
                "mean": by_feature,
                "scale": by_feature,
                "basis": describe_rows("component", "basis"),
                "centers": describe_rows("example", "centers"),
            }
