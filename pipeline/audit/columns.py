"""Convert a ledger's Arrow columns to NumPy arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def to_floats(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Convert a column to float64, with NaN for null."""
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)


def to_mask(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Convert a column to a boolean array, with False for null."""
    return pc.fill_null(column, False).to_numpy(zero_copy_only=False)


class Categorical:
    """A string column with few distinct values, held as integer `codes` into `categories`. Null becomes ""."""

    def __init__(self, column: pa.ChunkedArray | pa.Array) -> None:
        array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        encoded = pc.fill_null(array, "").dictionary_encode()
        self.categories: list[str] = encoded.dictionary.to_pylist()
        self.codes = encoded.indices.to_numpy()

    def is_in(self, *values: str) -> np.ndarray:
        """Return a mask of the rows that have one of these values."""
        return np.array([category in values for category in self.categories], bool)[self.codes]
