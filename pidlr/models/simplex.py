"""SimpleX (Mao et al., 2021): id and history embeddings, trained with a cosine contrastive loss."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config import Training
from pidlr.config.settings import Dropout, Limit, Ratio
from pidlr.models.base import Batch, Model, TrainingData, embedding
from pidlr.models.layers import FastDropout


class SimpleXConfig(Training):
    """`id_share` is the weight of the user's id embedding against the history's mean."""

    learning_rate: PositiveFloat = 3e-3
    batch_size: PositiveInt = 1024
    dropout: Dropout = 0.1
    history_length: Limit = None
    id_share: Ratio = 0.5
    margin: Ratio = 0.5
    negative_weight: PositiveFloat = 10
    negatives: PositiveInt = 256


class SimpleX(Model):
    """Scores an item by its cosine similarity to the user."""

    Config = SimpleXConfig

    def __init__(self, settings: SimpleXConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        self.history_length = settings.history_length or data.history_length
        self.users = embedding(data.user_count, settings.dimensions)
        self.items = embedding(data.item_count + 1, settings.dimensions)
        self.projection = nn.Linear(settings.dimensions, settings.dimensions, bias=False)
        self.dropout = FastDropout(settings.dropout)

    def encode_users(self, batch: Batch) -> Tensor:
        """Return a unit vector for each user of `batch`, from the id and the history."""
        history_mean = functional.embedding_bag(
            batch.history, self.items.weight, mode="mean", padding_idx=self.data.item_count
        )
        mixed = self.projection(history_mean).lerp(self.users(batch.users), self.settings.id_share)
        return functional.normalize(self.dropout(mixed))

    def encode_items(self, items: Tensor) -> Tensor:
        """Return the normalized embeddings of `items`."""
        return functional.normalize(self.items(items), dim=-1)

    def score(self, batch: Batch) -> Tensor:
        """Return the cosine similarity of each candidate of `batch` to its user."""
        return (self.encode_users(batch)[:, None] * self.encode_items(batch.candidates)).sum(2)

    def compute_contrastive_loss(self, batch: Batch, negatives: Tensor) -> Tensor:
        """Return the cosine contrastive loss of `batch`, whose instances share `negatives`."""
        users = self.encode_users(batch)
        targets = batch.candidates[:, 0]
        positive = (users * self.encode_items(targets)).sum(1)
        violations = (users @ self.encode_items(negatives).T - self.settings.margin).relu()
        violations = violations * (negatives != targets[:, None])
        return 1 - positive.mean() + self.settings.negative_weight * violations.mean()

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the contrastive loss of each batch, in an order drawn from `rng`."""
        settings = self.settings
        item_count = self.data.item_count
        indices = rng.permutation(self.data.cases)
        for batch in self.drawn(indices, 0, settings.batch_for(len(indices)), rng):
            negatives = torch.randint(item_count, (settings.negatives,), device=self.device)
            yield self.compute_contrastive_loss(batch, negatives)
