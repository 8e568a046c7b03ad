"""NeuMF (He et al., 2017): generalized matrix factorization (GMF) plus an MLP."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config import Training
from pidlr.models.base import Batch, Model, TrainingData, embedding


class NeuMfConfig(Training):
    """`dimensions` is the GMF embedding size, and `tower` lists the MLP's layer sizes."""

    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.6
    batch_size: PositiveInt = 2048
    negatives: PositiveInt = 4
    tower: list[PositiveInt] = Field([64, 32, 16, 8], min_length=2)


class NeuMf(Model):
    """A GMF branch and an MLP branch, each with its own user and item embeddings."""

    Config = NeuMfConfig

    def __init__(self, settings: NeuMfConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        dim = settings.dimensions
        input_dim = -(-settings.tower[0] // 2)
        self.user_factors = embedding(data.user_count, dim)
        self.item_factors = embedding(data.item_count, dim)
        self.user_inputs = embedding(data.user_count, input_dim)
        self.item_inputs = embedding(data.item_count, input_dim)
        self.tower = nn.Sequential()
        for input_size, output_size in pairwise([2 * input_dim, *settings.tower[1:]]):
            self.tower.extend([nn.Linear(input_size, output_size), nn.ReLU()])
        self.product_weights = nn.Parameter(torch.ones(dim))
        self.output = nn.Linear(settings.tower[-1], 1)

    def score(self, batch: Batch) -> Tensor:
        """Return the sum of both branches' logits for each candidate of `batch`."""
        weighted = self.user_factors(batch.users) * self.product_weights
        product = (weighted[:, None] * self.item_factors(batch.candidates)).sum(2)
        items = self.item_inputs(batch.candidates)
        tower_inputs = torch.cat(
            [self.user_inputs(batch.users)[:, None].expand_as(items), items], 2
        )
        return product + self.output(self.tower(tower_inputs)).squeeze(2)

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the binary cross-entropy of each batch, with negatives drawn from `rng`."""
        indices = rng.permutation(len(self.data.train.items))
        settings = self.settings
        for batch in self.drawn(indices, settings.negatives, settings.batch_for(len(indices)), rng):
            scores = self.score(batch)
            labels = torch.zeros_like(scores)
            labels[:, 0] = 1
            yield functional.binary_cross_entropy_with_logits(scores, labels)
