"""LLaRA (Liao et al., 2024): each title is followed by the item's SASRec embedding as a token."""

import numpy as np
from torch import Tensor, nn

from pidlr.config.settings import Settings
from pidlr.llm.soft_prompts import SoftPromptEmbedding


class Projector(SoftPromptEmbedding):
    """An MLP from the frozen embeddings `items` to the embedding space of `tokens`."""

    items: Tensor

    def __init__(self, settings: Settings, tokens: nn.Embedding, items: Tensor) -> None:
        super().__init__(settings, tokens, items)
        self.register_buffer("items", items)
        hidden_size = tokens.embedding_dim
        self.layers = nn.Sequential(
            nn.Linear(items.shape[1], hidden_size), nn.GELU(), nn.Linear(hidden_size, hidden_size)
        )

    def forward(self, indices: Tensor) -> Tensor:
        """Return the soft token of each item in `indices`."""
        return self.layers(self.items[indices])

    def augment_prompt(
        self, prompt: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Curriculum: keep the soft tokens of `prompt` with probability `progress`, using `rng`."""
        return prompt if rng.random() < progress else prompt[prompt >= 0]
