"""The exception types. Invalid user input is distinguished from internal errors."""

import difflib
from collections.abc import Iterable

# The keys and list indices that lead from the top of a spec to one of its fields.
type Location = tuple[str | int, ...]


class ScatgraphError(ValueError):
    """An error that the user can correct. The command line prints it and exits with status 2."""


class SpecError(ScatgraphError):
    """An invalid spec. `location` has the keys and indices of the invalid field."""

    def __init__(self, message: str, location: Location = ()) -> None:
        super().__init__(message)
        self.location = location


class FreeSizeError(SpecError):
    """The network has no graph for images of any size."""


class InputError(ScatgraphError):
    """Images that the network does not accept."""


class ModelError(ScatgraphError):
    """A model file that cannot be read."""


class DeviceError(ScatgraphError):
    """A requested device that is unavailable."""


# `Scattering2D` raises these, which also have the built-in types that Kymatio raises.


class InputShapeError(InputError, RuntimeError):
    """An input whose shape does not match the transform's."""


class InputTypeError(InputError, TypeError):
    """An input that is not an array of real numbers."""


class ScaleCountError(SpecError, RuntimeError):
    """More scales than the image size allows."""


class OptionError(ScatgraphError, RuntimeError):
    """An invalid `out_type` or `frontend`."""


class BackendError(ScatgraphError, ImportError):
    """A `backend` that belongs to another front end."""


class CompilerError(RuntimeError):
    """A bug in scatgraph."""


def format_suggestion(name: object, valid_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: the closest of `valid_names`, or else all of them."""
    choices = list(valid_names)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}"
