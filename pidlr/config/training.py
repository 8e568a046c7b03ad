"""Hyperparameters of the shared training loop and of the hint model."""

import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from pidlr.config.settings import (
    Dropout,
    Limit,
    Ratio,
    Settings,
)


class Training(Settings):
    """Hyperparameters of the shared training loop. A model's own settings extend them."""

    dimensions: PositiveInt = 64
    """Dimension of the embeddings."""
    learning_rate: PositiveFloat = 1e-3
    """Learning rate of the AdamW optimizer."""
    weight_decay: NonNegativeFloat = 0.0
    """Weight decay of the AdamW optimizer."""
    batch_size: PositiveInt = 256
    """Training instances in an optimizer step."""
    max_steps: PositiveInt = 1000
    """Maximum number of steps in an epoch. Where it would be exceeded, the batch size grows."""
    max_epochs: PositiveInt = 200
    """Maximum number of training epochs."""
    patience: PositiveInt = 5
    """Early stopping ends training after this many epochs without a better validation score."""
    averaged: bool = False
    """Whether to validate and keep the mean of each epoch's weights, instead of its last."""

    def batch_for(self, cases: int) -> int:
        """The size of a batch, in an epoch of that many cases."""
        return max(self.batch_size, -(-cases // self.max_steps))


class Selection(Settings):
    """N, alpha_u and alpha_v of Eq. 3-5."""

    collaborators: NonNegativeInt
    """Number of similar users whose attributes join the user's: N of Eq. 3."""
    alpha_u: Ratio
    """Fraction of the user's and collaborators' attributes that become hints."""
    alpha_v: Ratio
    """Fraction of each candidate's attributes that become hints."""


class HintTraining(Training):
    """Hyperparameters of the hint model."""

    user_dropout: Dropout = 0.8
    """Probability that training drops the user's id embedding."""
    cases_per_epoch: Limit = 25_600
    """Training instances between two validations."""
    bank_size: PositiveInt = 4096
    """Maximum number of users among whom collaborators are sought."""
    start: Literal["random", "matching"] = "random"
    """Initialization. `matching` starts from hints and collaborators that share attributes."""


def _require_selector(selector: str) -> str:
    if not re.fullmatch(r"attention|evidence|.+\.py:\w+", selector):
        raise ValueError("give attention, evidence, or file.py:Class")
    return selector


class Hints(Settings):
    """Which model selects the hints, and how many."""

    pairwise: Selection
    listwise: Selection
    selection: Literal["learned", "random"] = "learned"
    """`random` keeps the same number of hints as the attention would, chosen at random."""
    selector: Annotated[str, AfterValidator(_require_selector)] = "attention"
    """The model that selects hints: the paper's `attention`, `evidence`, or `file.py:Class`."""
    objective: Literal["mlp", "overlap"] = "mlp"
    """What trains the attention: the MLP of Eq. 6, or the number of hints that both sides share."""
    model: HintTraining = HintTraining()
