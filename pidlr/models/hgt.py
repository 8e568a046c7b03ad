"""HGT (Hu et al., 2020): a graph Transformer with parameters for each node and edge type."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.settings import Dropout
from pidlr.models.base import TrainingData
from pidlr.models.graphs import RelationalGraph, transform_by_relation
from pidlr.models.layers import FastDropout
from pidlr.models.propagation import GraphConfig, GraphModel
from pidlr.runtime.hardware import select_device


class HgtConfig(GraphConfig):
    """`layers` is the number of attention layers."""

    dimensions: PositiveInt = 32
    learning_rate: PositiveFloat = 0.03
    l2: NonNegativeFloat = 0.01
    layers: PositiveInt = 2
    dropout: Dropout = 0.2


class TypedLinear(nn.ModuleList):
    """One linear layer for each node type. `counts` gives the number of nodes of each type."""

    def __init__(self, counts: list[int], input_size: int, output_size: int) -> None:
        super().__init__(nn.Linear(input_size, output_size) for _ in counts)
        self.counts = counts

    def forward(self, vectors: Tensor) -> Tensor:
        """Apply to each row of `vectors` the layer of its node type."""
        groups = zip(self, vectors.split(self.counts), strict=True)
        return torch.cat([linear(group) for linear, group in groups])


class HgtLayer(nn.Module):
    """Single-head attention over all edges of `graph`, with a gated residual connection."""

    def __init__(self, graph: RelationalGraph, dim: int, dropout: float) -> None:
        super().__init__()
        self.graph = graph
        self.query, self.key, self.value, self.output = (
            TypedLinear(graph.counts, dim, dim) for _ in range(4)
        )
        self.for_attention = nn.Parameter(torch.eye(dim).repeat(graph.relation_count, 1, 1))
        self.for_messages = nn.Parameter(torch.eye(dim).repeat(graph.relation_count, 1, 1))
        self.priors = nn.Parameter(torch.ones(graph.relation_count, 1, 1))
        # With gates near 1 the messages dominate the id embeddings, and only popularity is learned.
        self.gates = nn.Parameter(torch.full((len(graph.counts), 1), -2.0))
        self.dropout = FastDropout(dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        """Return the updated node embeddings `vectors`."""
        graph = self.graph
        relations = self.graph.pair_relations
        matrices = self.for_attention * self.priors / vectors.shape[1] ** 0.5
        queries = transform_by_relation(
            self.query(vectors).index_select(0, graph.pair_heads), relations, matrices
        )
        weights = graph.by_head.softmax(graph.by_pair.dot(queries, self.key(vectors)))
        value_sums = graph.by_pair.weighted_sum(weights, self.value(vectors))
        messages = transform_by_relation(value_sums, relations, self.for_messages)
        aggregated = torch.zeros_like(vectors).index_add(0, graph.pair_heads, messages)
        gates = self.gates.sigmoid().repeat_interleave(relations.new_tensor(graph.counts), 0)
        return vectors.lerp(self.dropout(self.output(functional.gelu(aggregated))), gates)


class Hgt(GraphModel):
    """HGT layers over id embeddings, trained with the BPR loss."""

    Config = HgtConfig

    def __init__(self, settings: HgtConfig, data: TrainingData) -> None:
        graph = RelationalGraph(data, select_device())
        super().__init__(settings, data, graph.counts[2])
        self.layers = nn.Sequential(
            *(
                HgtLayer(graph, settings.dimensions, settings.dropout)
                for _ in range(settings.layers)
            )
        )

    def propagate(self) -> Tensor:
        """Return the node embeddings after the last layer."""
        return self.layers(self.nodes.weight)
