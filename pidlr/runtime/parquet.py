"""Reading Parquet files."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pidlr.errors import UserError


def _conforms_to(schema: pa.Schema, expected: pa.Schema) -> bool:
    """Return whether `schema` equals `expected`, except that a struct may have fewer fields."""
    try:
        return schema.names == expected.names and pa.unify_schemas([expected, schema]) == expected
    except pa.ArrowTypeError:
        return False


def read_parquet(
    path: Path,
    advice: str,
    get_schema: Callable[[list[str]], pa.Schema] | None = None,
    columns: list[str] | None = None,
    row_filter: pc.Expression | None = None,
) -> pa.Table:
    """Read the file at `path` and verify its page checksums.

    Args:
        path: The Parquet file.
        advice: What the error message tells the user to do if the file cannot be read.
        get_schema: Returns the schema that a file with the given column names must have.
        columns: The columns to read. By default, all.
        row_filter: Selects rows batch by batch, so that the whole table is never in memory.
    """
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            schema = file.schema_arrow
            if get_schema and not _conforms_to(schema, get_schema(schema.names)):
                raise OSError(f"its columns are not those of the table {path.stem}")
            if row_filter is None:
                return file.read(columns)
            batches = [batch.filter(row_filter) for batch in file.iter_batches(4096)]
            table = pa.Table.from_batches(batches, schema)
            return table.select(columns) if columns else table
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read: {error}\n{advice}") from None
