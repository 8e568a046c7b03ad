"""Locating a backbone's files, in a local directory or on the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Literal

lazy from huggingface_hub import errors, snapshot_download  # slow, and not needed for planning

from pidlr.errors import UserError

ModelPart = Literal["tokenizer", "weights"]
# Prompts depend only on the tokenizer files, so a change of weights does not invalidate them.
FILE_PATTERNS: dict[ModelPart, list[str]] = {
    "tokenizer": [
        "config.json",
        "generation_config.json",
        "tokenizer*",
        "*tokens*.json",
        "vocab.*",
        "merges.txt",
        "chat_template.*",
    ],
    "weights": ["config.json", "model*.safetensors", "model.safetensors.index.json"],
}


def list_local_files(directory: Path, part: ModelPart, key: str) -> list[Path]:
    """Return the files of `part` in `directory`. `key` is the config key to name in errors."""
    files = sorted({*directory.glob(pattern) for pattern in FILE_PATTERNS[part]})
    required_pattern = "model*.safetensors" if part == "weights" else "config.json"
    if not any(path.match(required_pattern) for path in files):
        raise UserError(f"{key}: {directory} has no {required_pattern}")
    return [path for path in files if path.is_file()]


def read_context_length(directory: Path) -> int | None:
    """Return the tokens that the model in `directory` can attend to, if its config limits them."""
    config = json.loads((directory / "config.json").read_bytes())
    return config.get("text_config", config).get("max_position_embeddings")


def fetch_pretrained(
    backbone: str,
    revision: str,
    part: ModelPart,
    key: str = "llm.backbone",
    token: str | None = None,
) -> Path:
    """Return the directory with `part` of `backbone`, which is a local path or a Hub model id.

    A Hub model is downloaded to the cache at `revision`, authenticated with `token`. `key` is the
    config key to name in errors.
    """
    if Path(backbone).is_dir():
        return Path(backbone)
    try:
        directory = Path(
            snapshot_download(
                backbone, revision=revision, allow_patterns=FILE_PATTERNS[part], token=token
            )
        )
    except errors.GatedRepoError:
        raise UserError(
            f"{key}: {backbone} is gated. Request access at https://huggingface.co/"
            f"{backbone} and run `hf auth login`, or set {key} to an open model."
        ) from None
    except (OSError, errors.HFValidationError) as error:
        raise UserError(
            f"{key}: {backbone} (revision {revision}) is not a directory, and could not be "
            f"fetched from the Hub: {str(error).strip().splitlines()[0]}\nCheck the name; or run "
            f"`hf download {backbone} --local-dir DIR` elsewhere and set {key} to DIR."
        ) from None
    list_local_files(directory, part, key)
    return directory
