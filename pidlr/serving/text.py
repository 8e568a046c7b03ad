"""Embed queries and added items with the sentence encoder that an export names."""

from functools import lru_cache
from threading import Lock

import pyarrow as pa
from torch import Tensor

from pidlr.serving.arguments import NewItem
from pidlr.serving.export_format import EncoderSettings
lazy from pidlr.llm.hub import fetch_pretrained
lazy from pidlr.llm.text_encoder import TextEncoder, join_item_text  # takes seconds to import

_encoder_lock = Lock()  # the tokenizer is not thread-safe


@lru_cache(1)  # a reloaded export usually names the same encoder
def _load_encoder(settings: EncoderSettings) -> TextEncoder:
    source = (settings.model, settings.revision or "main")
    return TextEncoder(
        fetch_pretrained(*source, "tokenizer", "--text-encoder"),
        fetch_pretrained(*source, "weights", "--text-encoder"),
        settings.max_tokens,
    )


def embed_texts(settings: EncoderSettings, texts: list[str]) -> Tensor:
    """Return the embeddings [texts, hidden size] of `texts` by the encoder of `settings`."""
    with _encoder_lock:
        return _load_encoder(settings).embed_texts(texts)


def embed_item(settings: EncoderSettings, item: NewItem) -> tuple[float, ...]:
    """Return the embedding of `item`'s title and description by the encoder of `settings`."""
    description = pa.array([item.description or None], pa.string())
    texts = join_item_text(pa.array([item.title]), description)
    return tuple(embed_texts(settings, texts)[0].tolist())
