"""Base class of the graph models: message passing, dot-product scores and the BPR loss."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from pidlr.config import Training
from pidlr.models.base import Batch, Model, TrainingData, embedding


class GraphConfig(Training):
    """Each step propagates over the whole graph, so batches and the learning rate are large.

    `learning_rate` and `l2` apply to the id embeddings. Other parameters diverge at that rate, and
    use `layer_rate` times it.
    """

    learning_rate: PositiveFloat = 0.05
    layer_rate: PositiveFloat = 0.1
    batch_size: PositiveInt = 8192
    max_steps: PositiveInt = 128
    l2: NonNegativeFloat = 3e-3


class GraphModel(Model):
    """Has one id embedding for each user, each item and each of `entity_count` entities."""

    def __init__(self, settings: GraphConfig, data: TrainingData, entity_count: int = 0) -> None:
        super().__init__(settings, data)
        self.batch_size = settings.batch_for(len(data.train.items))
        self.l2 = settings.l2
        self.layer_rate = settings.layer_rate * settings.learning_rate
        node_count = data.user_count + data.item_count + entity_count
        self.nodes = embedding(node_count, settings.dimensions, std=0.1)
        self._cached_embeddings: Tensor | None = None

    def propagate(self) -> Tensor:
        """Return the final node embeddings: users first, then items."""
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return one group for the id embeddings and one, with a lower rate, for the rest."""
        layers = [weight for weight in self.parameters() if weight is not self.nodes.weight]
        return [{"params": [self.nodes.weight]}, {"params": layers, "lr": self.layer_rate}]

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode` and clear the cached node embeddings."""
        self._cached_embeddings = None
        return super().train(mode)

    def score(self, batch: Batch) -> Tensor:
        """Return the dot product of each user of `batch` with its candidates."""
        if self._cached_embeddings is None:
            self._cached_embeddings = self.propagate()
        items = self._cached_embeddings[self.data.user_count + batch.candidates]
        return (self._cached_embeddings[batch.users, None] * items).sum(2)

    def sample_triplets(self, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """Sample an epoch with `rng`: batches [3, instances] of user, positive and negative."""
        train = self.data.train
        item_offset = self.data.user_count
        order = rng.permutation(len(train.items))
        negatives = train.sample_unseen(train.users, 1, rng)[:, 0]
        nodes = np.stack([train.users, item_offset + train.items, item_offset + negatives])
        return self.to_index_tensor(nodes[:, order]).tensor_split(
            -(-len(order) // self.batch_size), 1
        )

    def compute_bpr_loss(self, triplet: Tensor) -> Tensor:
        """Return the BPR loss of `triplet` [3, instances], plus the L2 penalty of its nodes."""
        nodes = triplet.flatten()
        batch_size = triplet.shape[1]
        users, positives, negatives = self.propagate().index_select(0, nodes).split(batch_size)
        ranking_loss = functional.softplus((users * (negatives - positives)).sum(1)).mean()
        squared_norms = self.nodes.weight.square().sum(1).index_select(0, nodes)
        return ranking_loss + self.l2 * squared_norms.sum() / (2 * batch_size)

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the BPR loss of each batch sampled with `rng`."""
        return map(self.compute_bpr_loss, self.sample_triplets(rng))
