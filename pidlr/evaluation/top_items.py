"""The items that a model ranks first in the whole catalogue."""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from pidlr.arrays.conversion import to_lists
from pidlr.evaluation.ranks import CUTOFF


def select_top_items(scores: np.ndarray, targets: np.ndarray, excluded: csr_array) -> pa.ListArray:
    """Return the `CUTOFF` items with the highest `scores` in each row, in descending order.

    The items in `excluded` are skipped, except for the row's entry in `targets`.
    """
    is_ranked = excluded.toarray() == 0
    is_ranked[np.arange(len(targets)), targets] = True
    costs = np.where(is_ranked, -scores, np.nan)  # NumPy sorts NaN after infinity
    count = min(CUTOFF, scores.shape[1])
    top = np.argpartition(costs, count - 1)[:, :count]
    order = np.lexsort([top, np.take_along_axis(costs, top, 1)])
    top = np.take_along_axis(top, order, 1)
    return to_lists(top, np.take_along_axis(is_ranked, top, 1))
