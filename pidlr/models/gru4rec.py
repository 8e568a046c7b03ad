"""GRU4Rec (Hidasi et al., 2015), with tied item embeddings and a softmax loss."""

from torch import Tensor, nn

from pidlr.models.base import TrainingData
from pidlr.models.layers import apply_gru
from pidlr.models.next_item import NextItemConfig, NextItemModel


class Gru4Rec(NextItemModel):
    """One GRU layer over the history."""

    Config = NextItemConfig

    def __init__(self, settings: NextItemConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.gru = nn.GRU(settings.dimensions, settings.dimensions, batch_first=True)

    def encode(self, vectors: Tensor) -> Tensor:
        """Return the GRU's state after each of the item embeddings `vectors`."""
        return self.dropout(apply_gru(self.gru, self.dropout(vectors)))
