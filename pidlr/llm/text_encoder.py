"""A sentence encoder, which embeds titles, descriptions, profiles and search queries."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from pidlr.llm.backbone import MICRO_BATCH_TOKENS
from pidlr.llm.pooling import mean_pool_states
from pidlr.runtime.hardware import reuse_freed_memory, select_device

# A token has far fewer characters, so cutting a text at this many per token changes no embedding.
MAX_CHARACTERS_PER_TOKEN = 100


def join_item_text(titles: pa.Array, texts: pa.Array) -> list[str]:
    """Return what the encoder reads of each item: its entry in `titles`, then that in `texts`."""
    return pc.binary_join_element_wise(titles, texts, ". ", null_handling="skip").to_pylist()


class TextEncoder:
    """The model in `weights_directory`, which reads the first `max_tokens` tokens of a text."""

    def __init__(self, tokenizer_directory: Path, weights_directory: Path, max_tokens: int) -> None:
        reuse_freed_memory()
        self.max_tokens = max_tokens
        self.tokenizer = AutoTokenizer.from_pretrained(tokenizer_directory)
        self.model = AutoModel.from_pretrained(
            weights_directory,
            dtype=torch.float32,
            device_map={"": select_device()},
            use_safetensors=True,
            use_kernels=False,
        )

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Return the mean last hidden state [texts, hidden size] of each of `texts`."""
        prefixes = [text[: MAX_CHARACTERS_PER_TOKEN * self.max_tokens] for text in texts]
        ids = self.tokenizer(prefixes, truncation=True, max_length=self.max_tokens)["input_ids"]
        micro_batch_tokens = MICRO_BATCH_TOKENS[self.model.device.type]
        return mean_pool_states(self.model, list(map(np.array, ids)), micro_batch_tokens)
