"""Open an input file: decompress it, select an archive's member and decode its text."""

import codecs
import csv
import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

lazy import pyarrow as pa
lazy import python_calamine

from pidlr.data.columns import HEADER_SEARCH_LINES, ColumnRoles
from pidlr.errors import UserError

COMPRESSION_SUFFIXES = (".gz", ".zst", ".bz2", ".lz4")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class InputFile:
    """A file, or a directory of Parquet `parts`, with the options of `TableLayout` for it."""

    path: Path
    parts: tuple[Path, ...] = ()
    encoding: str = "utf-8"
    separator: str | None = None
    quoting: str | None = None
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)


def _select_member(file: InputFile, names: Sequence[str]) -> str:
    """Return the one of `names` that `file.member` selects, or the only one."""
    matches = [name for name in names if file.member in (None, name, PurePath(name).name)]
    if len(matches) != 1:
        raise UserError(f"{file.path} contains {list(names)}. Choose one with `member`.")
    return matches[0]


@contextmanager
def open_binary(file: InputFile) -> Iterator[tuple[io.BufferedReader, str]]:
    """Yield the decompressed bytes of `file`, and the suffix that tells their format.

    Raises UserError for a decompression or decoding error, also while the caller reads.
    """
    name = PurePath(file.path.name.lower())
    try:
        with ExitStack() as stack:
            if name.suffix == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(file.path))
                members = [
                    member
                    for member in archive.namelist()
                    if not member.endswith("/") and not PurePath(member).name.startswith(".")
                ]
                member = _select_member(file, members)
                name = PurePath(member.lower())
                stream = pa.input_stream(archive.open(member))
            else:
                stream = pa.input_stream(file.path)
            if name.suffix in COMPRESSION_SUFFIXES:
                name = name.with_suffix("")
            yield stack.enter_context(io.BufferedReader(stream)), name.suffix
    except UnicodeError as error:
        raise UserError(
            f"{file} cannot be read as {file.encoding}: {error}. "
            "Name its `encoding`, such as cp1252."
        ) from None
    except (OSError, RuntimeError, zipfile.BadZipFile) as error:
        raise UserError(f"{file} cannot be read: {error}") from None


def decode_text(stream: io.BufferedReader, encoding: str) -> IO[str]:
    """Return `stream` as text with "\\n" line ends. A byte order mark overrides `encoding`."""
    if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = encoding if encoding == "utf-32" else "utf-16"
    elif stream.peek(3).startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    return io.TextIOWrapper(stream, encoding)


def convert_sheet_to_csv(stream: IO[bytes], file: InputFile, roles: ColumnRoles) -> IO[str]:
    """Return as CSV the sheet of `stream` that `file` selects, or the only one with `roles`."""
    try:
        workbook = python_calamine.load_workbook(io.BytesIO(stream.read()))
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in workbook.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise UserError(f"{file} cannot be read as a workbook: {error}") from None
    names = [name for name in sheets if sheets[name].start]
    matching_names = [
        name
        for name in names
        if any(
            roles.count_matches(list(map(str, row)))[0] == len(roles.required)
            for row in sheets[name].to_python(nrows=HEADER_SEARCH_LINES)
        )
    ]
    sheet = sheets[_select_member(file, names if file.member else matching_names or names)]
    text = io.StringIO()
    # A workbook stores every number as a float, and the id 7 must not become 7.0.
    csv.writer(text, lineterminator="\n").writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in sheet.iter_rows()
    )
    text.seek(0)
    return text
