"""Base class of the causal sequence models: tied item embeddings and a softmax at each position."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.config.settings import Dropout, Limit
from pidlr.models.base import Batch, Model, TrainingData, embedding
from pidlr.models.layers import FastDropout
from pidlr.models.padding import compute_left_aligned_columns
from pidlr.models.softmax import SoftmaxConfig, compute_softmax_loss

MIN_BUCKET_WIDTH = 16


class NextItemConfig(SoftmaxConfig):
    """A batch holds `batch_size` windows. `history_length` defaults to that of the instances."""

    learning_rate: PositiveFloat = 3e-3
    batch_size: PositiveInt = 128
    weight_decay: NonNegativeFloat = 0.1
    averaged: bool = True
    dropout: Dropout = 0.2
    history_length: Limit = None
    stopping_metric: Annotated[Literal["hit_ratio", "ndcg_10"], OmitFromKeyIf("hit_ratio")] = (
        "hit_ratio"
    )


class NextItemModel(Model):
    """Predicts the next item from a causal encoder's state. Subclasses implement `encode`."""

    def __init__(self, settings: NextItemConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        self.history_length = settings.history_length or data.history_length
        self.validates_on_catalogue = settings.stopping_metric == "ndcg_10"
        self.items = embedding(data.item_count + 1, settings.dimensions)
        self.bias = nn.Parameter(torch.zeros(data.item_count))
        self.dropout = FastDropout(settings.dropout)

    def get_item_embeddings(self) -> Tensor:
        """Return the input and output embeddings [items + 1, dimensions]."""
        return self.items.weight

    def encode(self, vectors: Tensor) -> Tensor:
        """Map the item embeddings `vectors` [instances, length, dimensions] to as many states.

        A state must depend only on the items up to its own position.
        """
        raise NotImplementedError

    def _compute_last_states(self, batch: Batch, table: Tensor) -> Tensor:
        """Return the state [instances, 1, dimensions] after each history of `batch`."""
        width = batch.history.shape[1]
        lengths = (batch.history < self.data.item_count).sum(1)
        columns = width + compute_left_aligned_columns(lengths.cpu().numpy(), width)
        states = self.encode(table[batch.history.gather(1, self.to_index_tensor(columns))])
        return states.take_along_dim((lengths[:, None, None] - 1).clamp(min=0), 1)

    def score(self, batch: Batch) -> Tensor:
        """Return the logit of each candidate of `batch`."""
        table = self.get_item_embeddings()
        last_states = self._compute_last_states(batch, table)
        return (last_states * table[batch.candidates]).sum(2) + self.bias[batch.candidates]

    def score_catalogue(self, batch: Batch) -> Tensor:
        """Return the logits of all items for the histories of `batch`."""
        table = self.get_item_embeddings()
        return functional.linear(
            self._compute_last_states(batch, table)[:, 0], table[:-1], self.bias
        )

    def _encode_windows(self, windows: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        """Return the state before each target of the right-padded `windows`, and the targets.

        Windows are encoded in buckets of similar length, so that short ones skip their padding.
        """
        padding = self.data.item_count
        lengths = (windows[:, 1:] < padding).sum(1).clamp(min=MIN_BUCKET_WIDTH)
        widths = lengths.log2().ceil().exp2().long()
        states, targets = [], []
        for width in widths.unique().tolist():
            bucket = windows[widths == width, : width + 1]
            next_items = bucket[:, 1:].flatten()
            (valid,) = (next_items < padding).nonzero(as_tuple=True)
            encoded = self.encode(functional.embedding(bucket[:, :-1], table))
            states.append(encoded.flatten(0, 1).index_select(0, valid))
            targets.append(next_items[valid])
        return torch.cat(states), torch.cat(targets)

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the softmax loss of each batch of windows.

        Each sequence is split into windows at an offset drawn from `rng`, so that an epoch uses
        every training instance once.
        """
        train = self.data.train
        length = self.history_length
        padding = self.data.item_count
        starts = rng.integers(length, size=len(train.lengths)) - length + 1
        users, begins, ends = train.split_into_windows(starts, length)
        # A user's first window may be shorter than `length`, and is padded on the right.
        windows = train.get_window_items(users, begins + length + 1, length + 1)
        windows[np.arange(length + 1) > (ends - begins)[:, None]] = padding
        batch_size = self.settings.batch_for(len(windows))
        for window in self.to_index_tensor(rng.permutation(windows)).split(batch_size):
            table = self.get_item_embeddings()
            states, targets = self._encode_windows(window, table)
            yield compute_softmax_loss(states, targets, table, self.bias, self.settings)
