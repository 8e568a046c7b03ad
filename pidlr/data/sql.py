"""DuckDB connections and query helpers."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

Database = duckdb.DuckDBPyConnection


@contextmanager
def connect(**tables: pa.Table) -> Iterator[Database]:
    """Yield an in-memory database in which `tables` can be queried by name."""
    # Arrow's CPU count follows OMP_NUM_THREADS, which Snakemake sets to the job's threads.
    with (
        tempfile.TemporaryDirectory() as spill_directory,
        duckdb.connect(config={"threads": pa.cpu_count(), "temp_directory": spill_directory}) as db,
    ):
        db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        for name, table in tables.items():
            db.register(name, table)
        yield db


def fetch_scalar(db: Database, query: str, *parameters: object) -> Any:
    """Run `query` with `parameters`, and return its first value, or None if it has no rows."""
    rows = db.execute(query, parameters).fetchall()
    return rows[0][0] if rows else None


def quote_identifier(column: str) -> str:
    """Return `column` as a quoted SQL identifier."""
    return '"' + column.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    """Return `text` as a quoted SQL string."""
    return "'" + text.replace("'", "''") + "'"


def get_temporary_path(db: Database, name: str) -> Path:
    """Return the path for a file `name` that is deleted when `db` is closed."""
    return Path(fetch_scalar(db, "SELECT current_setting('temp_directory')")) / name
