"""Progress logged as whole lines, which stay readable in a file or a shared terminal."""

import logging
import os
from collections.abc import Iterable

from tqdm import tqdm

logger = logging.getLogger("pidlr")
LOG_INTERVAL_SECONDS = 20


def silence_libraries() -> None:
    """Restrict the Hugging Face libraries' logging to errors. Call this before importing them."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # PEFT imports it if it is installed


class _LoggerStream:
    """A text stream that logs each non-blank write."""

    def write(self, text: str) -> None:
        """Log `text` unless it is blank."""
        if text.strip():
            logger.info(text.strip())


def track_progress[T](
    items: Iterable[T] | None, description: str, total: int | None = None, initial: int = 0
) -> tqdm[T]:
    """Return a tqdm counter over `items` that logs once every `LOG_INTERVAL_SECONDS`.

    `description` labels each line, and the count runs from `initial` to `total`. A loop that ends
    within the first interval logs nothing.
    """
    return tqdm(
        items,
        desc=description,
        total=total,
        initial=initial,
        file=_LoggerStream(),
        delay=LOG_INTERVAL_SECONDS,
        mininterval=LOG_INTERVAL_SECONDS,
        maxinterval=float("inf"),
        leave=False,
        bar_format="{desc} {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]",
    )
