"""Read and write Parquet tables, validated against their schemas."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pidlr.runtime.files import atomic_write
from pidlr.runtime.imports import hide_package
from pidlr.runtime.parquet import read_parquet

# pandera and Arrow import pandas if it is installed, which is a quarter of a small job's time.
# Arrow tries on its first conversion, and again only when a call requires pandas.
with hide_package("pandas"):
    from pidlr.artifacts.schemas import SCHEMAS, get_arrow_schema

    pa.array([0])


def write_table(path: Path, parts: pa.Table | Iterable[pa.Table]) -> None:
    """Validate `parts` against the schema named by `path`'s stem, and write them atomically."""
    columns = parts.column_names if isinstance(parts, pa.Table) else SCHEMAS[path.stem].columns
    schema = get_arrow_schema(path.stem, columns)
    with (
        atomic_write(path) as temporary_path,
        pq.ParquetWriter(
            temporary_path, schema, compression="zstd", write_page_checksum=True
        ) as writer,
    ):
        for part in [parts] if isinstance(parts, pa.Table) else parts:
            with hide_package("pandas"):
                writer.write_table(SCHEMAS[path.stem].validate(part.cast(schema)))


def read_table(
    path: Path, columns: list[str] | None = None, row_filter: pc.Expression | None = None
) -> pa.Table:
    """Read `columns`, or all columns, from `path`, keeping the rows that match `row_filter`.

    Raises UserError if the file is missing or corrupt, or does not have the schema that its stem
    names.
    """
    advice = "Delete it and give it to snakemake as a target."
    return read_parquet(path, advice, partial(get_arrow_schema, path.stem), columns, row_filter)
