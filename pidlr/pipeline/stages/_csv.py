"""Reading and writing a named result as CSV."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

from pidlr.pipeline.job import Job
from pidlr.runtime.files import atomic_write

FORMULA_PREFIXES = tuple("=+-@\t\r")


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"
    return value


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of the CSV file at `path`, which has a header."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(
    job: Job, rows: Iterable[Mapping[str, object]], columns: list[str], suffix: str = ""
) -> None:
    """Write `columns` of `rows` under the name of the result of `job`, plus `suffix`.

    Text that a spreadsheet would evaluate as a formula is escaped.
    """
    with (
        atomic_write(
            job.output_directory / f"{job.artifact.ref.name}{suffix}.csv"
        ) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)
