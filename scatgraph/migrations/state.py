"""Converts the instance state in pickles of version 0.2.0 to the current state."""

from typing import Any

type State = dict[str, Any]

# Those pickles refer to these two names in `scatgraph.torch`. Their values are not used.
_place = _split = None


def migrate_module_state(state: State) -> State:
    """Migrate the state of a `scatgraph.torch.Module`."""
    if "_forward" not in state:
        return state
    retained = {name: value for name, value in state.items() if name != "_forward"}
    return retained | {"_network": state["_forward"]}


def migrate_scattering_state(state: State, frontend_name: str) -> State:
    """Migrate the state of a `Scattering2D`, keeping its paths even for `max_order` 0 or 3."""
    if "_size" not in state:
        return state
    obsolete = ("_size", "paths", "_single", "_double", "_forward")
    retained = {name: value for name, value in state.items() if name not in obsolete}
    order = max(path["order"] for path in state["paths"])
    return retained | {"backend": frontend_name, "_order": order}
