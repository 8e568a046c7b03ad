"""Atomic file writes and checksums."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from pidlr.errors import UserError

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
# The parent of workflow/, config/ and resources/. A wheel has them inside the package.
RESOURCE_ROOT = next(filter(Path.is_dir, [REPOSITORY_ROOT / "pidlr" / "shipped", REPOSITORY_ROOT]))


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def to_json(value: object) -> str:
    """Serialize `value` as indented JSON with sorted keys and a final newline."""
    return json.dumps(value, indent=1, sort_keys=True) + "\n"


def compute_checksum(path: Path, algorithm: str = "sha256") -> str:
    """Return the checksum of `path` as `<algorithm>:<hex digest>`.

    `algorithm` is a name from hashlib, or `git` for git's blob id.
    """
    digest = hashlib.new("sha1" if algorithm == "git" else algorithm)
    if algorithm == "git":
        digest.update(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        return f"{algorithm}:{hashlib.file_digest(file, lambda: digest).hexdigest()}"


def verify_checksum(path: Path, expected: str, message: str) -> None:
    """Raise `UserError` with `message` unless the file at `path` has the checksum `expected`."""
    found = compute_checksum(path, expected.partition(":")[0]) if path.is_file() else "no file"
    if found != expected:
        raise UserError(f"{message}\n  expected {expected}\n  found    {found}")
