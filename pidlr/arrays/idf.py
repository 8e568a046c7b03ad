"""Inverse document frequency (IDF)."""

import numpy as np


def compute_idf(frequencies: np.ndarray, document_count: int) -> np.ndarray:
    """Return log(`document_count` / `frequencies`), with a frequency of 0 counted as 1.

    `frequencies` holds the number of documents that contain each term. Float32 stays float32.
    """
    return np.log(document_count / frequencies.clip(min=1))
