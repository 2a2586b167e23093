"""Names for the NumPy types that hold one value per node."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

Rows = int | slice | Ints
"""One row, all of them, or some. Code indexes columns with it, and so serves all three."""

Values = Any
"""What indexing a column with `Rows` gives: a scalar for one row, else an array."""

ALL = slice(None)


def grown(array: NDArray[Any], size: int, fill: float = 0) -> NDArray[Any]:
    longer = np.full(size, fill, array.dtype)
    longer[: len(array)] = array
    return longer
