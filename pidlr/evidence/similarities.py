"""Similarities between candidates and each of the latest history items."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pidlr.arrays.sparse import find_row_entries


def compute_dense_similarities(
    vectors: Tensor, history: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Return the dot products [instances, candidates, length] of rows of `vectors`.

    Each instance pairs its row of `candidates` with its row of `history`.
    """
    candidate_vectors, history_vectors = (
        torch.nn.functional.embedding(torch.from_numpy(items), vectors)
        for items in (candidates, history)
    )
    return (candidate_vectors @ history_vectors.mT).numpy()


def compute_sparse_similarities(
    vectors: csr_array, history: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Like `compute_dense_similarities`, for sparse `vectors`."""
    # Each instance gets its own copy of the columns, so one product serves the whole batch.
    column_count = vectors.shape[1]

    def list_entries(items: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the CSR offsets of the rows `items`, and each entry's row, key and value."""
        offsets, entries = find_row_entries(vectors, items.ravel())
        rows = np.arange(items.size).repeat(np.diff(offsets))
        keys = rows // items.shape[1] * column_count + vectors.indices[entries]
        return offsets, rows, keys, vectors.data[entries]

    _, rows, history_keys, values = list_entries(history)
    keys, key_indices = np.unique(history_keys, return_inverse=True)
    by_key = np.zeros((len(keys) + 1, history.shape[1]))
    by_key[key_indices, rows % history.shape[1]] = values
    offsets, _, queries, values = list_entries(candidates)
    columns = keys.searchsorted(queries)
    columns[np.append(keys, -1)[columns] != queries] = len(keys)  # a zero row of `by_key`
    by_candidate = csr_array((values, columns, offsets), (candidates.size, len(keys) + 1))
    return (by_candidate @ by_key).reshape(*candidates.shape, -1)
