"""The baseline for logs with repeats: a user's own most frequent items."""

from dataclasses import replace

import torch
from torch import Tensor

from pidlr.config.settings import Settings
from pidlr.models.base import Batch, TrainingData
from pidlr.models.popularity import Popularity


class UserFrequency(Popularity):
    """Ranks items by their count in the user's whole history, and breaks ties by popularity."""

    def __init__(self, settings: Settings, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.history_length = int(data.known.lengths.max())

    def score(self, batch: Batch) -> Tensor:
        """Return the history count of each candidate of `batch`, plus a fraction for popularity."""
        history = batch.history.sort().values
        candidates = batch.candidates.contiguous()
        starts = torch.searchsorted(history, candidates)
        ends = torch.searchsorted(history, candidates, right=True)
        return ends - starts + super().score(batch).double() / (self.counts.max() + 1)

    def score_catalogue(self, batch: Batch) -> Tensor:
        """Return the scores of all items, sorting each history of `batch` only once."""
        items = torch.arange(self.data.item_count, device=self.device)
        return self.score(replace(batch, candidates=items.expand(len(batch.users), -1)))
