"""`updates.jsonl`: the saved updates, which are replayed on whichever export is beside them.

A line is one atomic write. A last line without a newline was never acknowledged, and is ignored.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ConfigDict, RootModel, ValidationError

from pidlr.errors import UserError
from pidlr.serving.arguments import Arguments, Update
from pidlr.serving.export_format import EncoderSettings, write_bytes

UPDATES_FILE = "updates.jsonl"


class LogEntry(Arguments):
    """An `update`, and the id of the `export` that it was first applied to.

    An added item's `embedding` by the `encoder` is kept, so that a replay need not load that.
    """

    export: str
    update: Update
    encoder: EncoderSettings | None = None
    embedding: tuple[float, ...] = ()


class _Line(RootModel[list[LogEntry]]):
    model_config = ConfigDict(defer_build=True)


def _encode_line(entries: Iterable[LogEntry]) -> bytes:
    return _Line(list(entries)).model_dump_json(exclude_none=True).encode() + b"\n"


def read_log(directory: Path) -> list[LogEntry]:
    """Return the entries of the log in `directory`, if it has one."""
    path = directory / UPDATES_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    entries = []
    for line_number, line in enumerate(lines, 1):
        try:
            entries += _Line.model_validate_json(line).root
        except ValidationError:
            raise UserError(
                f"Line {line_number} of {path} is damaged. Delete that line to load the others."
            ) from None
    return entries


def replace_log(directory: Path, entries: Iterable[LogEntry]) -> None:
    """Atomically replace the log in `directory` with `entries`. The caller holds the lock."""
    write_bytes(directory / UPDATES_FILE, _encode_line(entries))


def append_to_log(directory: Path, entries: Iterable[LogEntry]) -> None:
    """Durably append `entries` to the log in `directory`. The caller holds the lock."""
    path = directory / UPDATES_FILE
    with path.open("a+b") as file:
        size = os.fstat(file.fileno()).st_size
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # a writer was interrupted
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(_encode_line(entries))
        file.flush()
        os.fsync(file.fileno())
    if not size:  # the new directory entry must be durable too
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
