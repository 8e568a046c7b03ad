"""Caser (Tang and Wang, 2018): convolutions over the latest items, and a user embedding."""

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.settings import Dropout, Limit
from pidlr.models.base import Batch, Model, TrainingData, embedding
from pidlr.models.layers import FastDropout
from pidlr.models.softmax import SoftmaxConfig, compute_softmax_loss

MAX_FILTER_HEIGHT = 10  # keeps the cost linear in `history_length`


class CaserConfig(SoftmaxConfig):
    """`horizontal_filters` is the number of filters for each height, up to 10 items."""

    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.5
    batch_size: PositiveInt = 1024
    averaged: bool = True
    dropout: Dropout = 0.5
    history_length: Limit = 5
    horizontal_filters: PositiveInt = 16
    vertical_filters: PositiveInt = 4


class Caser(Model):
    """Horizontal and vertical convolutions over the history's embedding matrix."""

    Config = CaserConfig

    def __init__(self, settings: CaserConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        length = self.history_length = settings.history_length or data.history_length
        dim = settings.dimensions
        filter_count = settings.horizontal_filters
        heights = range(1, min(length, MAX_FILTER_HEIGHT) + 1)
        self.users = embedding(data.user_count, dim)
        self.items = embedding(data.item_count + 1, dim, std=0.1, padding=data.item_count)
        self.horizontal = nn.ModuleList(nn.Linear(height * dim, filter_count) for height in heights)
        self.vertical = nn.Linear(length, settings.vertical_filters)
        self.dropout = FastDropout(settings.dropout)
        self.hidden = nn.Linear(len(heights) * filter_count + settings.vertical_filters * dim, dim)
        self.output = nn.Linear(2 * dim, data.item_count)

    def compute_features(self, vectors: Tensor) -> Tensor:
        """Return the max-pooled horizontal and the vertical filter outputs of `vectors`.

        `vectors` holds the item embeddings [instances, length, dimensions].
        """
        _, length, dim = vectors.shape
        sequence = vectors.transpose(0, 1).contiguous()
        features = []
        for height, filters in enumerate(cast(Iterable[nn.Linear], self.horizontal), 1):
            # One matrix product applies each filter row to each item. Shifted sums convolve them.
            filter_rows = filters.weight.view(-1, height, dim).transpose(0, 1).flatten(0, 1)
            products = (sequence @ filter_rows.T).unflatten(2, (height, -1)).unbind(2)
            shifted = [products[row][row : length - height + 1 + row] for row in range(height)]
            features.append((sum(shifted[1:], shifted[0]).amax(0) + filters.bias).relu())
        features.append(self.vertical(vectors.mT).flatten(1))
        return torch.cat(features, 1)

    def encode_users(self, batch: Batch) -> Tensor:
        """Concatenate each history's hidden layer with its user's embedding, for `batch`."""
        hidden = self.hidden(self.dropout(self.compute_features(self.items(batch.history))))
        return torch.cat([hidden.relu(), self.users(batch.users)], 1)

    def score(self, batch: Batch) -> Tensor:
        """Return the logit of each candidate of `batch`."""
        vectors = functional.embedding(batch.candidates, self.output.weight)
        return (self.encode_users(batch)[:, None] * vectors).sum(2) + self.output.bias[
            batch.candidates
        ]

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the softmax loss of each batch, in an order drawn from `rng`."""
        output = self.output
        indices = rng.permutation(self.data.cases)
        for batch in self.drawn(indices, 0, self.settings.batch_for(len(indices)), rng):
            targets = batch.candidates[:, 0]
            yield compute_softmax_loss(
                self.encode_users(batch), targets, output.weight, output.bias, self.settings
            )
