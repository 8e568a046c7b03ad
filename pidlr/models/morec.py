"""MoRec (Yuan et al., 2023): SASRec on the backbone's title embeddings, without item ids."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.settings import Dropout
from pidlr.models.base import TrainingData
from pidlr.models.sasrec import SasRec, SasRecConfig


class MoRecConfig(SasRecConfig):
    """A higher learning rate than SASRec's for the projection, and less regularization."""

    dimensions: PositiveInt = 64
    learning_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.02
    patience: PositiveInt = 5
    dropout: Dropout = 0.1
    heads: PositiveInt = 1


class MoRec(SasRec):
    """SASRec whose item embeddings are a trained projection of frozen title embeddings."""

    Config = MoRecConfig
    titles: Tensor

    def __init__(self, settings: MoRecConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        del self.items, self.bias
        self.register_buffer("bias", torch.zeros(data.item_count), persistent=False)
        # A language model's states have a large mean and outlier dimensions: standardize them.
        std, mean = torch.std_mean(data.texts["items"], 0)
        titles = (data.texts["items"] - mean) / (std + 1e-6) / len(mean) ** 0.5
        self.register_buffer("titles", functional.pad(titles, (0, 0, 0, 1)), persistent=False)
        self.projection = nn.Sequential(nn.Linear(len(mean), settings.dimensions), nn.GELU())

    def get_item_embeddings(self) -> Tensor:
        """Return the projected title embeddings [items + 1, dimensions]."""
        return self.projection(self.titles)
