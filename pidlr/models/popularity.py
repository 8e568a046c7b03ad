"""The popularity baseline."""

import numpy as np
import torch
from torch import Tensor

from pidlr.config.settings import Settings
from pidlr.models.base import Batch, Model, TrainingData


class Popularity(Model):
    """Ranks items by their number of training interactions, each counted by its weight."""

    counts: Tensor

    def __init__(self, settings: Settings, data: TrainingData) -> None:
        super().__init__(settings, data)
        counts = np.bincount(data.train.items, data.train.weights, data.item_count)
        self.register_buffer("counts", torch.from_numpy(counts))

    def score(self, batch: Batch) -> Tensor:
        """Return the training count of each candidate of `batch`."""
        return self.counts[batch.candidates]
