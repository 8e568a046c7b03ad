"""Soft prompts: trainable vectors that replace some of a prompt's token embeddings."""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from pidlr.config.settings import Settings


class SoftPromptEmbedding(nn.Module):
    """Maps the indices [n] of a pack's vectors, in order, to embeddings [n, hidden].

    `tokens` is the backbone's input embedding. `items` has the item embeddings, for a model whose
    prompts contain slots.
    """

    Config: ClassVar[type[Settings]] = Settings

    def __init__(self, settings: Settings, tokens: nn.Embedding, items: Tensor | None) -> None:
        super().__init__()

    def augment_prompt(
        self, prompt: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the training version of `prompt`, using `rng` for random choices.

        `progress` is the current step divided by the number of steps.
        """
        return prompt
