"""Hyperparameters of the evidence model."""

from typing import Annotated

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pidlr.config import Training
from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.config.settings import Dropout


class EvidenceConfig(Training):
    """The keys of `model_settings.evidence`, which `docs/pidlr_plus.md` describes."""

    dimensions: PositiveInt = 128
    learning_rate: PositiveFloat = 7e-3
    weight_decay: NonNegativeFloat = 0.1
    batch_size: PositiveInt = 1280
    max_steps: PositiveInt = 400
    patience: PositiveInt = 3
    averaged: bool = True
    dropout: Dropout = 0.3
    negatives: PositiveInt = 256
    pauses: bool = True
    history_length: PositiveInt = 200
    window: PositiveInt = 30
    neighbours: PositiveInt = 200
    penalty: PositiveFloat = 200.0
    max_items: PositiveInt = 10_000
    collaborators: PositiveInt = 50
    bank_size: PositiveInt = 5_000
    text: Annotated[bool, OmitFromKeyIf(False)] = True
    text_dimensions: Annotated[PositiveInt, OmitFromKeyIf(256)] = 256
    repeats: Annotated[bool, OmitFromKeyIf(False)] = True
    hidden_units: Annotated[NonNegativeInt, OmitFromKeyIf(0)] = 32
    shortlist: Annotated[PositiveInt, OmitFromKeyIf(100)] = 100
