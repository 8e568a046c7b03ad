"""CoLaKG (Cui et al., 2025): LightGCN on id embeddings fused with embeddings of LLM profiles."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.settings import Dropout
from pidlr.models.base import TrainingData
from pidlr.models.graphs import InteractionGraph
from pidlr.models.layers import FastDropout
from pidlr.models.propagation import GraphConfig, GraphModel

ITEM_CHUNK_SIZE = 1024


class CoLaKgConfig(GraphConfig):
    """Each item attends to the `neighbours` items with the most similar profiles."""

    layers: PositiveInt = 3
    neighbours: PositiveInt = 10
    dropout: Dropout = 0.1
    l2: NonNegativeFloat = 3e-4


def find_nearest_neighbours(vectors: Tensor, count: int) -> Tensor:
    """Return the indices of each row's `count` nearest other rows of `vectors`, by cosine."""
    vectors = functional.normalize(vectors)
    neighbours = []
    for start in range(0, len(vectors), ITEM_CHUNK_SIZE):
        similarities = vectors[start : start + ITEM_CHUNK_SIZE] @ vectors.T
        similarities.diagonal(start).fill_(-torch.inf)
        neighbours.append(similarities.topk(min(count, len(vectors) - 1)).indices)
    return torch.cat(neighbours)


class CoLaKg(GraphModel):
    """LightGCN whose inputs are augmented with user and item profile embeddings."""

    Config = CoLaKgConfig
    user_texts: Tensor
    item_texts: Tensor
    neighbours: Tensor

    def __init__(self, settings: CoLaKgConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.graph = InteractionGraph(data, self.device)
        self.layers = settings.layers
        for side in ("user", "item"):
            texts = functional.normalize(data.texts[f"{side}s"])
            self.register_buffer(f"{side}_texts", texts, persistent=False)
        self.register_buffer(
            "neighbours", find_nearest_neighbours(self.item_texts, settings.neighbours)
        )
        text_dim = self.item_texts.shape[1]
        dim = settings.dimensions
        self.of_users, self.of_items = (
            nn.Sequential(nn.Linear(text_dim, dim), nn.ELU(), FastDropout(settings.dropout))
            for _ in range(2)
        )
        self.attend = nn.Linear(text_dim, 2, bias=False)

    def fuse_text_embeddings(self) -> Tensor:
        """Average id and profile embeddings, then mix each item with its nearest neighbours."""
        texts = torch.cat([self.of_users(self.user_texts), self.of_items(self.item_texts)])
        counts = [self.data.user_count, self.data.item_count]
        users, items = ((self.nodes.weight + texts) / 2).split(counts)
        item_logits, neighbour_logits = self.attend(self.item_texts).chunk(2, 1)
        scores = item_logits + functional.embedding(self.neighbours, neighbour_logits).squeeze(2)
        weights = functional.leaky_relu(scores).softmax(1)
        neighbourhoods = (weights[..., None] * functional.embedding(self.neighbours, items)).sum(1)
        return torch.cat([users, functional.elu((items + neighbourhoods) / 2)])

    def propagate(self) -> Tensor:
        """Return the LightGCN embeddings of the fused inputs."""
        return self.graph.propagate_lightgcn(self.fuse_text_embeddings(), self.layers)
