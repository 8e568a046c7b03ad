"""SASRec (Kang and McAuley, 2018), with a softmax loss instead of one sampled negative."""

from collections.abc import Iterable
from typing import Self, cast

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from pidlr.config.settings import Dropout
from pidlr.models.base import TrainingData
from pidlr.models.layers import apply_causal_layer
from pidlr.models.next_item import NextItemConfig, NextItemModel


class SasRecConfig(NextItemConfig):
    """`blocks` is the number of Transformer layers, each with `heads` attention heads."""

    dimensions: PositiveInt = 128
    learning_rate: PositiveFloat = 2e-3
    patience: PositiveInt = 10
    dropout: Dropout = 0.3
    blocks: PositiveInt = 2
    heads: PositiveInt = 2

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.dimensions % self.heads:
            raise ValueError(
                f"dimensions must be a multiple of heads: got {self.dimensions} and {self.heads}"
            )
        return self


class SasRec(NextItemModel):
    """A causal pre-norm Transformer with learned position embeddings."""

    Config = SasRecConfig

    def __init__(self, settings: SasRecConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        dim = settings.dimensions
        self.positions = nn.Parameter(0.02 * torch.randn(self.history_length, dim))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                dim, settings.heads, dim, settings.dropout, batch_first=True, norm_first=True
            )
            for _ in range(settings.blocks)
        )
        self.norm = nn.LayerNorm(dim)

    def encode(self, vectors: Tensor) -> Tensor:
        """Return the Transformer's state at each of the item embeddings `vectors`."""
        states = self.dropout(
            vectors * vectors.shape[2] ** 0.5 + self.positions[: vectors.shape[1]]
        )
        for block in cast(Iterable[nn.TransformerEncoderLayer], self.blocks):
            states = apply_causal_layer(block, states)
        return self.norm(states)
