"""GLRec (Wu et al., 2024): graph paths as text, each scaled by a learned selector."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from pidlr.config.settings import Settings
from pidlr.llm.placeholders import CONTINUATION, FIRST_SPAN_START, ROLE_COUNT, SPAN_START
from pidlr.llm.soft_prompts import SoftPromptEmbedding


class GlRecConfig(Settings):
    """`paths` is the maximum number of paths in a prompt, and `strength` scales their weights."""

    paths: PositiveInt = 3
    strength: NonNegativeFloat = 0.5


class Selector(SoftPromptEmbedding):
    """Weights the token embeddings of each path in a prompt."""

    Config = GlRecConfig

    def __init__(self, settings: GlRecConfig, tokens: nn.Embedding, items: None) -> None:
        super().__init__(settings, tokens, items)
        # A bound method, so that the token embeddings stay out of the state dict.
        self.embed = tokens.forward
        self.strength = settings.strength
        self.judge = nn.Linear(tokens.embedding_dim, 1, bias=False)

    def forward(self, indices: Tensor) -> Tensor:
        """Return e (1 + strength * alpha) for the path tokens encoded in `indices`.

        e is the token's embedding, and alpha is a softmax over the paths of its prompt.
        """
        roles = indices % ROLE_COUNT
        embeddings = self.embed(indices // ROLE_COUNT).float()
        paths = (roles != CONTINUATION).cumsum(0) - 1
        prompts = (roles[roles != CONTINUATION] == FIRST_SPAN_START).cumsum(0)
        path_scores = torch.segment_reduce(self.judge(embeddings), "mean", lengths=paths.bincount())
        masked_scores = path_scores.T.masked_fill(prompts[:, None] != prompts, -torch.inf)
        alphas = masked_scores.softmax(1).diagonal()
        return embeddings * (1 + self.strength * alphas.index_select(0, paths))[:, None]

    def augment_prompt(
        self, prompt: np.ndarray, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Shuffle the paths of `prompt` with `rng`, regardless of `progress`."""
        placeholders = np.flatnonzero(prompt < 0)
        if not len(placeholders):
            return prompt
        paths = np.split(
            placeholders,
            np.flatnonzero((-1 - prompt[placeholders]) % ROLE_COUNT != CONTINUATION)[1:],
        )
        segments = np.split(prompt.copy(), [*(path[0], path[-1] + 1) for path in paths])
        segments[1][0] += FIRST_SPAN_START - SPAN_START
        segments[1::2] = [segments[1 + 2 * index] for index in rng.permutation(len(paths))]
        segments[1][0] -= FIRST_SPAN_START - SPAN_START
        return np.concatenate(segments)
