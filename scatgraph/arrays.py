"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating]
type Complexes = NDArray[np.complexfloating]
type Integers = NDArray[np.integer]
