"""Attribute kNN: a content-based baseline without trained parameters."""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import norm
from torch import Tensor

from pidlr.arrays.conversion import build_indicator_matrix
from pidlr.arrays.idf import compute_idf
from pidlr.config.settings import Settings
from pidlr.models.base import Batch, Model, TrainingData


def _normalize_rows(matrix: csr_array) -> csr_array:
    return diags_array(1 / norm(matrix, axis=1).clip(min=1e-12)) @ matrix


class AttributeKnn(Model):
    """Compares the IDF-weighted attribute vectors of the history and of each candidate."""

    def __init__(self, settings: Settings, data: TrainingData) -> None:
        super().__init__(settings, data)
        idf = diags_array(compute_idf(data.attributes.sum(0).astype(float), data.item_count))
        self.item_vectors = csr_array(_normalize_rows(data.attributes @ idf))

    def score(self, batch: Batch) -> Tensor:
        """Return the cosine similarity of each candidate of `batch` to its history."""
        history = batch.history.cpu().numpy()
        candidates = batch.candidates.cpu().numpy()
        profiles = csr_array(
            _normalize_rows(
                build_indicator_matrix(history, self.item_vectors.shape[0]) @ self.item_vectors
            )
        )
        cosines = [profiles.multiply(self.item_vectors[column]).sum(1) for column in candidates.T]
        return torch.from_numpy(np.column_stack(cosines))
