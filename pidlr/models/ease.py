"""EASE (Steck, 2019): a closed-form ridge regression of each item on all other items."""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from pidlr.config.settings import Settings
from pidlr.data.sequences import Sequences
from pidlr.models.base import Batch, Model, TrainingData


def compute_gram_matrix(train: Sequences, items: np.ndarray) -> Tensor:
    """Count the users of `train` who interacted with each pair of `items`, by their weights."""
    interactions = train.to_weighted_matrix()[:, items]
    return torch.from_numpy((interactions.T @ interactions).toarray())


def solve_ease(gram: Tensor, penalty: float) -> Tensor:
    """Return the weights [source item, target item] for `gram` and the L2 `penalty`."""
    regularized = gram.clone()
    regularized.diagonal().add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(regularized))
    return (inverse / -inverse.diagonal()).fill_diagonal_(0)


class EaseConfig(Settings):
    """Validation chooses among `penalties`. Only the `max_items` most popular are modelled."""

    penalties: list[PositiveFloat] = Field([30.0, 100.0, 300.0, 1000.0], min_length=1)
    max_items: PositiveInt = 10_000


class Ease(Model):
    """A linear item-item model with a zero diagonal."""

    Config = EaseConfig
    rows: Tensor  # each item's row of `weights`; items beyond `max_items` share the last, of zeros
    weights: Tensor
    reach: Tensor  # the number of history items used, chosen on validation

    def __init__(self, settings: EaseConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        self.history_length = int(data.known.lengths.max())
        self.popular_items = np.argsort(-data.train.counts, kind="stable")[: settings.max_items]
        modelled_count = len(self.popular_items)
        rows = np.full(data.item_count + 1, modelled_count)
        rows[self.popular_items] = np.arange(modelled_count)
        self.register_buffer("rows", self.to_index_tensor(rows))
        self.register_buffer("weights", torch.zeros(modelled_count + 1, modelled_count + 1))
        self.register_buffer("reach", torch.tensor(self.history_length))

    def solve(self, validate: Callable[[], float]) -> None:
        """Fit the weights with the penalty and the history length that maximize `validate()`."""
        gram = compute_gram_matrix(self.data.train, self.popular_items).to(self.device)
        scores = {}
        for penalty in self.settings.penalties:
            self.weights[:-1, :-1] = solve_ease(gram, penalty)
            for history_length in (self.data.history_length, self.history_length):
                self.reach.fill_(history_length)
                scores[penalty, history_length] = validate()
        penalty, history_length = max(scores, key=scores.__getitem__)
        self.weights[:-1, :-1] = solve_ease(gram, penalty)
        self.reach.fill_(history_length)

    def _sum_history_weights(self, batch: Batch) -> Tensor:
        history = self.rows[batch.history[:, -int(self.reach) :]]
        padding = len(self.popular_items)
        if self.data.known.has_repeats:  # the weights were fitted on binary vectors
            history = history.sort().values
            history[:, 1:].masked_fill_(history.diff() == 0, padding)
        return functional.embedding_bag(history, self.weights, mode="sum", padding_idx=padding)

    def score(self, batch: Batch) -> Tensor:
        """Sum the weights from the history items to each candidate of `batch`."""
        return self._sum_history_weights(batch).gather(1, self.rows[batch.candidates])

    def score_catalogue(self, batch: Batch) -> Tensor:
        """Sum the weights from the history items of `batch` to every item."""
        return self._sum_history_weights(batch)[:, self.rows[:-1]]
