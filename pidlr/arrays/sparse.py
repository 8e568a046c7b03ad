"""Sparse matrix operations whose cost depends only on the stored entries."""

from copy import copy

import numpy as np
from scipy.sparse import csr_array

from pidlr.arrays.conversion import lengths_to_offsets


def get_row_indices(matrix: csr_array) -> np.ndarray:
    """Return the row index of each stored entry of `matrix`."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def replace_values(matrix: csr_array, values: np.ndarray) -> csr_array:
    """Return a matrix with the sparsity pattern of `matrix` and these stored `values`."""
    result = copy(matrix)  # the constructor's checks take longer than most operations on one row
    result.data = values
    return result


def find_row_entries(matrix: csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR offsets of `matrix[rows]`, and its entries' indices into `matrix.data`."""
    starts = matrix.indptr[rows]
    lengths = matrix.indptr[rows + 1] - starts
    offsets = lengths_to_offsets(lengths)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def divide_rows(matrix: csr_array, totals: np.ndarray) -> csr_array:
    """Return `matrix` with each row divided by its entry in `totals`, unless that is 0."""
    divisors = np.repeat(np.where(totals > 0, totals, 1), np.diff(matrix.indptr))
    return replace_values(matrix, matrix.data / divisors)


def build_sparse_rows(columns: np.ndarray, values: np.ndarray, width: int) -> csr_array:
    """Return a [rows, `width`] matrix with `values` at `columns`, both of shape [rows, k].

    Zero values are not stored.
    """
    keep = values != 0
    csr_parts = (values[keep].astype(float), columns[keep], lengths_to_offsets(keep.sum(1)))
    return csr_array(csr_parts, shape=(len(columns), width))


def rank_within_rows(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the descending, 0-based rank of each of `values` within its row in `rows`."""
    order = np.lexsort((-values, rows))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(rows)) - lengths_to_offsets(np.bincount(rows))[rows[order]]
    return ranks


class SparseLookup:
    """Vectorized lookup in `matrix` by binary search. SciPy scans a whole row for each entry."""

    def __init__(self, matrix: csr_array) -> None:
        matrix = matrix.sorted_indices()
        self.width = matrix.shape[1]
        self.keys = np.append(
            get_row_indices(matrix) * self.width + matrix.indices, np.iinfo(int).max
        )
        self.values = np.pad(matrix.data, (0, 1))

    def get_values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entries at (`rows`, `columns`), with 0 where none is stored."""
        query_keys = rows * self.width + columns
        indices = np.searchsorted(self.keys, query_keys)
        return self.values[
            np.where(self.keys[indices] == query_keys, indices, -1)
        ]  # values[-1] is 0
