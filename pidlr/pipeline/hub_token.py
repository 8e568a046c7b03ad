"""The Hub token. SLURM copies the environment into every job, and `--verbose` logs it there."""

import os
import tempfile
from pathlib import Path

TOKEN_VARIABLES = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]
TOKEN_FILE_VARIABLE = "PIDLR_TOKEN_FILE"


def hide_token() -> None:
    """Move the token from the environment to an unlinked file that only local jobs can read."""
    tokens = [os.environ.pop(name, "").strip() for name in TOKEN_VARIABLES]
    if token := next(filter(None, tokens), None):
        # Portable builds of Python lack os.memfd_create.
        with tempfile.TemporaryFile("w", dir="/dev/shm") as file:
            file.write(token)
            os.environ[TOKEN_FILE_VARIABLE] = f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"


def read_token() -> str | None:
    """Return the hidden token. With None, the Hub's client looks for a saved login."""
    path = os.environ.get(TOKEN_FILE_VARIABLE)
    return Path(path).read_text() if path else None
