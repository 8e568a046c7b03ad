"""The sentence encoder of the items' titles and text."""

from pydantic import PositiveInt

from pidlr.config.settings import Settings


class TextEncoderConfig(Settings):
    """The sentence encoder with which `evidence` reads each item's title and text."""

    model: str | None = "sentence-transformers/all-MiniLM-L6-v2"
    """A Hub name or a directory, of a model trained with mean pooling. null turns it off."""
    revision: str = "main"
    """Hub revision of the model."""
    max_tokens: PositiveInt = 48
    """Number of tokens that are read of an item's title, followed by its text."""
