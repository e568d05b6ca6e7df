"""Resolves a layer's filter bank from its own fields and from those of its input."""

from collections.abc import Mapping
from typing import Any

from scatgraph.errors import SpecError
from scatgraph.graph.context import Context
from scatgraph.graph.geometry import check_scale_count
from scatgraph.graph.groups import FilterBankConfig, Group, Groups

_KYMATIO_FIELDS = {"wavelet": "morlet", "per_octave": 1, "sigma": None, "xi": None, "slant": None}


def resolve_bank_config(
    fields: Mapping[str, Any], group: Group, context: Context
) -> FilterBankConfig:
    """Return the bank of a layer that reads `group`. A first bank counts in its pixels."""
    grid = group.require_grid()
    parent = group.bank_config or FilterBankConfig({}, tuple(axis.stride for axis in grid))
    merged = {**parent.fields, **fields}
    if "scales" not in merged:
        raise SpecError("`scales` is required, as no earlier wavelet layer sets it", ("scales",))
    if group.order and merged.get("per_octave", 1) != parent.fields.get("per_octave", 1):
        raise SpecError("the layers of a path must share one `per_octave`", ("per_octave",))
    if context.is_kymatio:
        for key, required in _KYMATIO_FIELDS.items():
            if fields.get(key, required) != required:
                raise SpecError(f"`convention: kymatio` fixes `{key}`; remove one of them", (key,))
        merged["wavelet"] = "kymatio"
    if merged.get("wavelet") == "cauchy":
        _check_cauchy_fields(merged)
    config = FilterBankConfig(merged, parent.pixel_strides)
    if group.bank_config is None or merged["scales"] != parent.fields["scales"]:
        check_scale_count(grid, config)
    return config


def resolve_window_config(
    fields: Mapping[str, Any], groups: Groups, context: Context
) -> FilterBankConfig | None:
    """Return the bank whose window an `average` applies to all `groups`, if there are any."""
    filtered = [group for group in groups if group.bank_config] or groups
    configs = [resolve_bank_config(fields, group, context) for group in filtered]
    windows = {
        (config.fields["scales"], type(config.bank).make_window, config.pixel_strides)
        for config in configs
    }
    if len(windows) > 1:
        raise SpecError(
            "the layers that it reads have different windows; give it `scales` and `wavelet`,"
            " or average each on its own"
        )
    return configs[0] if configs else None


def _check_cauchy_fields(fields: Mapping[str, Any]) -> None:
    if fields.get("orientations", 3) < 3:
        raise SpecError("`cauchy` needs at least 3 orientations", ("orientations",))
    for key in ("sigma", "slant"):
        if key in fields:
            raise SpecError(f"`cauchy` has no envelope, so no `{key}`", (key,))
