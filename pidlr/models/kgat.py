"""KGAT (Wang et al., 2019): TransR attention over one graph of users, items and entities."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.settings import Dropout
from pidlr.models.base import TrainingData, embedding
from pidlr.models.graphs import RelationalGraph, transform_by_relation
from pidlr.models.layers import FastDropout
from pidlr.models.propagation import GraphConfig, GraphModel
from pidlr.runtime.hardware import select_device


class KgatConfig(GraphConfig):
    """`layers` lists the output size of each propagation layer."""

    learning_rate: PositiveFloat = 0.01
    layers: list[PositiveInt] = Field([64, 32, 16], min_length=1)
    dropout: Dropout = 0.1
    transr_batch_size: PositiveInt = 2048


class BiInteraction(nn.Module):
    """KGAT's aggregator: transforms the sum and the product of a node and its neighbourhood."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.of_sum, self.of_product = (
            nn.Linear(input_size, output_size, bias=False) for _ in range(2)
        )

    def forward(self, nodes: Tensor, neighbours: Tensor) -> Tensor:
        """Combine the embeddings `nodes` with the weighted sums of their `neighbours`."""
        summed = functional.leaky_relu(self.of_sum(nodes + neighbours))
        return summed + functional.leaky_relu(self.of_product(nodes * neighbours))


class Kgat(GraphModel):
    """Attentive propagation, trained alternately with the BPR and the TransR loss."""

    Config = KgatConfig

    def __init__(self, settings: KgatConfig, data: TrainingData) -> None:
        graph = RelationalGraph(data, select_device())
        dim = settings.dimensions
        super().__init__(settings, data, graph.counts[2])
        self.settings = settings
        self.graph = graph
        self.relations = embedding(graph.relation_count, dim, std=0.1)
        self.spaces = nn.Parameter(torch.randn(graph.relation_count, dim, dim) / dim**0.5)
        self.layers = nn.ModuleList(
            BiInteraction(*sizes) for sizes in pairwise([dim, *settings.layers])
        )
        self.dropout = FastDropout(settings.dropout)

    @torch.no_grad()
    def compute_attention(self) -> Tensor:
        """Return each edge's weight: the softmax over its head of (W_r t) . tanh(W_r h + r)."""
        graph = self.graph
        relations = self.graph.pair_relations
        translated = transform_by_relation(
            self.nodes(graph.pair_heads), relations, self.spaces
        ) + self.relations(relations)
        queries = transform_by_relation(translated.tanh(), relations, self.spaces.mT)
        return graph.by_head.softmax(graph.by_pair.dot(queries, self.nodes.weight))

    def propagate(self) -> Tensor:
        """Return the concatenation of each user's and item's embeddings from all layers."""
        weights = self.epoch_attention if self.training else self.compute_attention()
        vectors = self.nodes.weight
        output_count = self.data.user_count + self.data.item_count
        outputs = [vectors[:output_count]]
        for layer in self.layers:
            vectors = self.dropout(
                layer(vectors, self.graph.by_head.weighted_sum(weights, vectors))
            )
            outputs.append(functional.normalize(vectors[:output_count]))
        return torch.cat(outputs, 1)

    def compute_transr_loss(
        self, heads: Tensor, relations: Tensor, tails: Tensor, negative_tails: Tensor
    ) -> Tensor:
        """Return the TransR loss of the edges (`heads`, `relations`, `tails`).

        Each edge is ranked against its corruption by `negative_tails`.
        """
        differences = self.nodes(heads)[:, None] - self.nodes(
            torch.stack([tails, negative_tails], 1)
        )
        differences = (
            transform_by_relation(differences, relations, self.spaces)
            + self.relations(relations)[:, None]
        )
        positive, negative = differences.square().sum(2).unbind(1)
        return functional.softplus(positive - negative).mean()

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Alternate BPR and TransR losses, sampled with `rng`. Attention is fixed for the epoch."""
        self.epoch_attention = self.compute_attention()
        edges = self.graph.edges
        batch_size = self.settings.transr_batch_size
        for triplet in self.sample_triplets(rng):
            yield self.compute_bpr_loss(triplet)
            heads, relations, tails = self.to_index_tensor(
                edges[:, rng.integers(edges.shape[1], size=batch_size)]
            )
            negative_tails = self.to_index_tensor(
                rng.integers(self.nodes.num_embeddings, size=batch_size)
            )
            yield self.compute_transr_loss(heads, relations, tails, negative_tails)
