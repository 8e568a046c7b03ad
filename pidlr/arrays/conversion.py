"""Conversions between Arrow list columns, NumPy arrays and sparse matrices."""

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array


def lengths_to_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the CSR offsets of consecutive segments with these `lengths`."""
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


def to_lists(matrix: np.ndarray, keep: np.ndarray | None = None) -> pa.ListArray:
    """Convert each row of `matrix` to a list of the entries where the mask `keep` is true."""
    keep = np.ones(matrix.shape, bool) if keep is None else keep
    return pa.ListArray.from_arrays(lengths_to_offsets(keep.sum(1)), matrix[keep])


def to_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    """Convert `lists`, which must have equal lengths, to a matrix with one row for each."""
    values = lists.combine_chunks().flatten().to_numpy(zero_copy_only=False, writable=True)
    return values.reshape(len(lists), -1)


def to_rows(lists: pa.ChunkedArray) -> list[np.ndarray]:
    """Return a NumPy view of each of `lists`."""
    return list(lists.to_numpy())


def build_indicator_matrix(members: np.ndarray, width: int) -> csr_array:
    """Return a binary [rows, `width`] matrix, with ones in the columns that `members` lists."""
    offsets = np.arange(len(members) + 1) * members.shape[1]
    ones = np.ones(members.size, np.float32)
    return csr_array((ones, members.ravel(), offsets), shape=(len(members), width))
