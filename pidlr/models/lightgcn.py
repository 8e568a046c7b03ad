"""LightGCN (He et al., 2020): id embeddings propagated over the interaction graph."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from pidlr.models.base import TrainingData
from pidlr.models.graphs import InteractionGraph
from pidlr.models.propagation import GraphConfig, GraphModel


class LightGcnConfig(GraphConfig):
    """`layers` is the number of propagation steps."""

    learning_rate: PositiveFloat = 0.02
    patience: PositiveInt = 10
    averaged: bool = True
    l2: NonNegativeFloat = 1e-3
    layers: PositiveInt = 3


class LightGcn(GraphModel):
    """Linear propagation without transformations or activations."""

    Config = LightGcnConfig

    def __init__(self, settings: LightGcnConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.graph = InteractionGraph(data, self.device)
        self.layers = settings.layers

    def propagate(self) -> Tensor:
        """Return the mean of each node's embeddings over all layers."""
        return self.graph.propagate_lightgcn(self.nodes.weight, self.layers)
