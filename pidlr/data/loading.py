"""Load one file of any supported format as a DuckDB view of clean text columns."""

import glob
import shutil
from dataclasses import replace
from typing import IO

import duckdb

from pidlr.data import limits
from pidlr.data.cells import remove_control_characters
from pidlr.data.columns import ColumnRoles
from pidlr.data.delimited import UNIT_SEPARATOR, iter_chunks, load_delimited
from pidlr.data.input_files import (
    WORKBOOK_SUFFIXES,
    InputFile,
    convert_sheet_to_csv,
    decode_text,
    open_binary,
)
from pidlr.data.sql import (
    Database,
    fetch_scalar,
    get_temporary_path,
    quote_identifier,
    quote_literal,
)
from pidlr.errors import UserError

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_JSON_KEYS = 1000
ROW_INDEX = '"row index"'  # no normalized column name contains a space


def load_table(db: Database, view: str, file: InputFile, roles: ColumnRoles) -> dict[str, str]:
    """Load `file` as `view`, and return a map from column name to original header.

    Columns are named after their `roles`, and `ROW_INDEX` numbers the data rows from 0. Cells are
    trimmed and have no control characters. Empty cells are NULL, and nested values are JSON. Empty
    rows and repetitions of the header are dropped.
    """
    table = f"{view}_cells"
    try:
        headers = list(map(remove_control_characters, _load_cells(db, table, file, roles)))
    except duckdb.Error as error:
        cause = remove_control_characters(str(error).partition("\n")[0])
        raise UserError(f"{file} cannot be read as a table: {cause}") from None
    limits.require_row_limit(fetch_scalar(db, f"SELECT count(*) FROM {table}"), f"{file} has")
    names = roles.assign_names(str(file), headers)
    cells = {name: f"clean_cell(c{index})" for index, name in enumerate(names) if name}
    if not names[-1]:
        has_last_cell = f"clean_cell(c{len(names) - 1}) IS NOT NULL"
        if rows := db.execute(f"FROM {table} WHERE {has_last_cell} LIMIT 1").fetchall():
            row_text = ", ".join(cell or "" for cell in rows[0])
            raise UserError(f"{file} has more cells than its header in the row {row_text!r}")
    header_by_name = {name: header for name, header in zip(names, headers, strict=True) if name}
    is_header = " AND ".join(
        f"contains(c{index}, {header}) AND {cells[name]} = {header}"
        for index, name in enumerate(names)
        if name in roles.required and (header := quote_literal(headers[index].strip()))
    )
    if roles.is_positional:
        is_header = "false"
    db.execute(f"""
        DELETE FROM {table} WHERE {is_header};
        CREATE OR REPLACE VIEW {view} AS
        SELECT rowid AS {ROW_INDEX},
            {", ".join(f"{cell} AS {quote_identifier(name)}" for name, cell in cells.items())}
        FROM {table} WHERE regexp_matches(concat(*COLUMNS(*)), '[^\\s\\pZ\\pC]')
    """)
    return header_by_name


def load_lines(db: Database, view: str, file: InputFile) -> None:
    """Load the non-empty lines of `file` as the column `line` of `view`."""
    file = replace(file, separator=UNIT_SEPARATOR, quoting="none")
    load_table(db, view, file, ColumnRoles(["line"], overrides={"line": "1"}))


def drop_table(db: Database, view: str) -> None:
    """Release the memory of the `view` that `load_table` created."""
    db.execute(f"DROP VIEW {view}; DROP TABLE IF EXISTS {view}_cells")


def reject_rows(
    db: Database, table: str, file: InputFile, condition: str, column: str, message: str
) -> None:
    """Raise UserError if a row of `table` meets the SQL `condition`.

    The error names `file` and the row. `message` gets the row's `column` in place of `{}`.
    """
    query = f"SELECT {ROW_INDEX}, {column} FROM {table} WHERE {condition} LIMIT 1"
    for index, value in db.execute(query).fetchall():
        raise UserError(f"{file}, data row {index + 1}: {message.replace('{}', repr(value))}")


def _load_cells(db: Database, table: str, file: InputFile, roles: ColumnRoles) -> list[str]:
    """Create `table` with the text columns c0, c1..., and return their headers."""
    if file.parts or file.path.suffix.lower() in PARQUET_SUFFIXES:
        return _load_parquet(db, table, file)
    with open_binary(file) as (stream, suffix):
        if suffix in PARQUET_SUFFIXES:
            copy = get_temporary_path(db, "extracted.parquet")
            with copy.open("wb") as output:
                shutil.copyfileobj(stream, output)
            return _load_parquet(db, table, InputFile(copy))
        if suffix in WORKBOOK_SUFFIXES:
            text = convert_sheet_to_csv(stream, file, roles)
            return load_delimited(
                db, table, text, replace(file, separator=",", quoting="standard"), roles
            )
        text = decode_text(stream, file.encoding)
        if suffix in JSON_SUFFIXES:
            return _load_json(db, table, text, file, is_line_delimited=suffix != ".json")
        return load_delimited(db, table, text, file, roles)


def _load_parquet(db: Database, table: str, file: InputFile) -> list[str]:
    is_partitioned = any("=" in str(part.parent.relative_to(file.path)) for part in file.parts)
    rows = db.read_parquet(
        [glob.escape(str(path)) for path in file.parts or [file.path]],
        hive_partitioning=is_partitioned,
        union_by_name=True,
    )
    cells = []
    for index, (name, sql_type) in enumerate(zip(rows.columns, rows.types, strict=True)):
        column = quote_identifier(name)
        if sql_type.id in ("list", "array", "struct", "map"):
            column = f"to_json({column})"
        elif sql_type.id == "blob":
            column = f"try(decode({column}))"
        cells.append(f"{column}::VARCHAR AS c{index}")
    db.execute(f"DROP TABLE IF EXISTS {table}")
    rows.project(", ".join(cells)).limit(limits.MAX_ROWS + 1).create(table)
    return rows.columns


def _load_json(
    db: Database, table: str, text: IO[str], file: InputFile, is_line_delimited: bool
) -> list[str]:
    """Load an array or a sequence of objects. Values stay text, so no date or id is converted."""
    copy = get_temporary_path(db, "decoded.json")
    with copy.open("w", encoding="utf-8") as output:
        if is_line_delimited:
            output.writelines(iter_chunks(text, file))
        else:
            shutil.copyfileobj(text, output)
    objects = f"read_json_objects({quote_literal(str(copy))}, format='auto')"
    try:
        keys = db.execute(f"""
            SELECT key FROM (SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS index
                             FROM (SELECT DISTINCT json_keys(json) AS keys FROM {objects}))
            GROUP BY key ORDER BY min(index), key LIMIT {MAX_JSON_KEYS + 1}
        """).fetchall()
    except duckdb.InvalidInputException as error:
        cause = str(error).partition("\n")[0].replace(str(copy), file.path.name)
        raise UserError(f"{file} is not valid JSON: {remove_control_characters(cause)}") from None
    if not 0 < len(keys) <= MAX_JSON_KEYS:
        raise UserError(
            f"{file} must have one JSON object for each row, with a key for each column"
        )
    headers = [key for (key,) in keys]
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in headers]
    cells = ", ".join(f"cells[{index + 1}] AS c{index}" for index in range(len(headers)))
    db.execute(
        f"""CREATE OR REPLACE TABLE {table} AS SELECT {cells}
            FROM (SELECT json_extract_string(json, ?) AS cells FROM {objects})
            LIMIT {limits.MAX_ROWS + 1}""",
        [pointers],
    )
    return headers
