"""Conversion of left-padded histories for causal encoders, which need the items first."""

import numpy as np


def compute_left_aligned_columns(lengths: np.ndarray, width: int) -> np.ndarray:
    """Return [rows, `width`] negative column indices that select each row's last `lengths` entries.

    The entries keep their order and start at column 0. The remaining columns repeat the last
    entry, which cannot affect the earlier states of a causal encoder.
    """
    return np.minimum(np.arange(width) - lengths[:, None], -1)
