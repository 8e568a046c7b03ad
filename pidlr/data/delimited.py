"""Load delimited text. The header determines the separator, and DuckDB parses the rows."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import duckdb

from pidlr.data import limits
from pidlr.data.cells import remove_control_characters
from pidlr.data.columns import HEADER_SEARCH_LINES, ColumnRoles
from pidlr.data.input_files import InputFile
from pidlr.data.sql import Database, fetch_scalar, get_temporary_path
from pidlr.errors import UserError

SEPARATORS = ("\t", ",", ";", "::", "|")
MAX_LINE_LENGTH = 2**22
# DuckDB drops the text after a quote that is never closed, and with it this last row.
END_MARKER = "\x1eend"
UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Header:
    """The column names of a text file, and the number of lines before its first data row."""

    names: list[str]
    separator: str
    line_count: int


def iter_chunks(text: IO[str], file: InputFile) -> Iterator[str]:
    """Yield `text` in chunks of whole lines, and raise UserError as soon as it exceeds a limit."""
    line_count = 0
    while chunk := text.read(MAX_LINE_LENGTH):
        remainder = text.readline(MAX_LINE_LENGTH)
        if len(remainder) == MAX_LINE_LENGTH:
            raise UserError(f"{file} has a line of more than {MAX_LINE_LENGTH:,} characters")
        line_count += chunk.count("\n")
        limits.require_row_limit(line_count - HEADER_SEARCH_LINES, f"{file} has")
        yield chunk + remainder


def _iter_rows(lines: list[str], separator: str) -> Iterator[Header]:
    """Yield each non-empty row of `lines`, as if it were the header."""
    if separator == " ":
        lines = list(map(_collapse_spaces, lines))
    # The csv module takes a separator of one character.
    reader = csv.reader(
        (re.sub(f"{re.escape(separator)} *", UNIT_SEPARATOR, line) for line in lines),
        delimiter=UNIT_SEPARATOR,
    )
    with suppress(csv.Error):  # a cell above the module's size limit is no column name
        for cells in filter(any, reader):
            names = [
                remove_control_characters(cell.replace(UNIT_SEPARATOR, separator)) for cell in cells
            ]
            yield Header(names, separator, reader.line_num)


def _collapse_spaces(text: str) -> str:
    return re.sub(r"(?m)^ +| +$| +(?= )", "", text)


def _find_first_separator(lines: list[str]) -> str:
    """Return the first of `SEPARATORS` outside quotes in `lines`' first row, or else a space."""
    line = re.sub(r'"[^"]*"', "", next(filter(str.strip, lines), ""))
    match = re.search("|".join(map(re.escape, SEPARATORS)), line)
    return match[0] if match else " "


def _find_header(lines: list[str], file: InputFile, roles: ColumnRoles) -> Header:
    """Return the row of `lines`, under any separator, that matches the most `roles`."""
    first_separator = file.separator or _find_first_separator(lines)
    if roles.is_positional:
        rows = list(_iter_rows(lines, first_separator))
        column_count = max((len(row.names) for row in rows), default=1)
        is_pair = roles.overrides == {"user_id": "1", "item_id": "2"}
        if is_pair and first_separator == " " and column_count > 2:
            raise UserError(
                f"{file} has up to {column_count} values on a line. If a line lists a user's "
                "items, set item_id to 2+ in `columns`, or use the `format` kgat. Otherwise, give "
                "timestamp its column number, or null."
            )
        has_header = any(
            replace(roles, overrides={}).count_matches(row.names)[0] for row in rows[:1]
        )
        names = [str(number) for number in range(1, column_count + 1)]
        return Header(names, first_separator, rows[0].line_count if has_header else 0)

    def score_row(row: Header) -> tuple[int, bool, int]:
        required_count, optional_count = roles.count_matches(row.names)
        return required_count, row.separator != " ", optional_count

    separators = [file.separator] if file.separator else [first_separator, *SEPARATORS, " "]
    rows = [
        row
        for separator in separators
        for row in _iter_rows(lines, separator)
        if file.separator or separator != " " or _find_first_separator([" ".join(row.names)]) == " "
    ]
    if not rows:
        raise UserError(f"{file} has no rows")
    return max(rows, key=score_row)


def load_delimited(
    db: Database, table: str, text: IO[str], file: InputFile, roles: ColumnRoles
) -> list[str]:
    """Load the rows of `text` into `table`, as the columns c0, c1..., and return the header."""
    chunks = iter_chunks(text, file)
    lines = next(chunks, "").split("\n", HEADER_SEARCH_LINES)
    if "\0" in lines[0]:
        raise UserError(f"{file} is not text in {file.encoding}. Name its `encoding`.")
    header = _find_header([f"{line}\n" for line in lines[:HEADER_SEARCH_LINES]], file, roles)
    roles.assign_names(str(file), header.names)  # a wrong header explains later errors
    # Empty lines replace the header, so that DuckDB's line numbers are the file's.
    first_chunk = "\n" * header.line_count + "\n".join(lines[header.line_count :])
    copy = get_temporary_path(db, "decoded.csv")
    has_backslash_quote = False
    with copy.open("w", encoding="utf-8", newline="") as output:
        for chunk in itertools.chain([first_chunk], chunks):
            has_backslash_quote |= '\\"' in chunk
            output.write(_collapse_spaces(chunk) if header.separator == " " else chunk)
        output.write(f"\n{END_MARKER}{header.separator * (len(header.names) - 1)}\n")

    dialects = [file.quoting or "standard"]
    if not file.quoting and has_backslash_quote:
        dialects.append("backslash")
    if not file.quoting and header.separator not in (",", ";"):  # such files often have no quoting
        dialects.append("per_cell")
    errors = []
    for dialect in dialects:
        error = _parse_rows(db, table, copy, header, dialect)
        if not error and not file.quoting:
            error = _find_merged_rows(db, table, copy, header)
        if not error:
            return header.names
        errors.append(error)
    raise UserError(f"{file}, {errors[0]}")


def _parse_rows(db: Database, table: str, path: Path, header: Header, dialect: str) -> str | None:
    """Create `table` from the file at `path`. Return the line and cause if it is malformed."""
    escape = {"standard": '"', "backslash": "\\"}.get(dialect, "")
    quote = '"' if escape else ""
    columns = {f"c{index}": "VARCHAR" for index in range(len(header.names))}
    cells = "*"
    if dialect == "per_cell":  # a quote is syntax only around a whole cell
        cells = """CASE WHEN regexp_full_match(COLUMNS(*), '"([^"]|"")*"')
                   THEN replace(COLUMNS(*)[2:-2], '""', '"') ELSE COLUMNS(*) END AS "\\0" """
    try:
        # null_padding accepts short rows, and requires parallel=false.
        db.execute(
            f"""CREATE OR REPLACE TABLE {table} AS SELECT {cells} FROM read_csv(
                    ?, columns={columns}, sep=?, quote=?, escape=?, header=false, auto_detect=false,
                    null_padding={dialect != "per_cell"}, parallel=false, new_line='\\n',
                    max_line_size={MAX_LINE_LENGTH})""",
            [str(path), header.separator, quote, escape],
        )
    except duckdb.InvalidInputException as error:
        match = re.search(r"Line: (\d+)\nOriginal Line: \n*(.{0,200})", str(error))
        if not match:
            return f"as a table: {str(error).partition('\n')[0]}"
        if "Expected Number of Columns" in str(error):
            return (
                f"line {match[1]} has more cells than the {len(columns)} columns: {match[2]!r}. "
                f"Put quotes around a cell that contains {header.separator!r}."
            )
        return _format_quote_error(int(match[1]), match[2])
    if fetch_scalar(db, f"DELETE FROM {table} WHERE c0 = ?", END_MARKER):
        return None
    unclosed_quote = re.compile(rf'(^|{re.escape(header.separator)}) ?"([^"]|"")*+$')
    return _format_quote_error(*_find_lines(path, unclosed_quote)[-1])


def _find_merged_rows(db: Database, table: str, path: Path, header: Header) -> str | None:
    """Return the line and cause if stray quotes have merged rows of `table` into one cell.

    Such a cell has a row's number of separators for each line break, or each of its later lines
    begins with an id and a separator. Prose may too, by chance, so it must hold for most cells
    that have a line break.
    """
    row_start = f"^[^\\s{re.escape(header.separator)}]+{re.escape(header.separator)}(\\S|$)"
    cell_count, merged_count, first_line = db.execute(
        f"""SELECT count(*), count(*) FILTER (is_merged), first(lines[1]) FILTER (is_merged)
            FROM (SELECT regexp_split_to_array(cell, '\\n+') AS lines,
                      len(string_split(cell, $1)) - 1 = (len(lines) - 1) * $2
                      OR list_bool_and([regexp_matches(line, $3) FOR line IN lines[2:]])
                      OR list_bool_and([len(string_split(line, $1)) - 1 = $2
                                        FOR line IN lines[2:-2]]) AS is_merged
                  FROM (SELECT unnest([*COLUMNS(*)]) AS cell FROM {table}
                        WHERE contains(concat(*COLUMNS(*)), chr(10)))
                  WHERE contains(cell, chr(10)))""",
        [header.separator, len(header.names) - 1, row_start],
    ).fetchall()[0]
    if 2 * merged_count <= cell_count:
        return None
    opening_quote = re.compile(f'"{re.escape(first_line.rpartition('"')[2])}$')
    return _format_quote_error(*_find_lines(path, opening_quote)[0])


def _find_lines(path: Path, pattern: re.Pattern[str]) -> list[tuple[int, str]]:
    """Return the number and text of each line of `path` that matches `pattern`."""
    with path.open(encoding="utf-8") as lines:
        matches = [(number, line) for number, line in enumerate(lines, 1) if pattern.search(line)]
    return matches or [(1, "")]


def _format_quote_error(line_number: int, line: str) -> str:
    return (
        f"line {line_number} has a quote that does not end with its cell: {line.strip()[:200]!r}. "
        "Set `quoting` to none if quotes are ordinary text, or to standard if a cell spans lines."
    )
