"""The table rows that figures and the report are built from."""

from typing import Any

Row = dict[str, Any]  # the columns depend on the table


def group_rows(rows: list[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    """Group `rows` by their values of `columns`, in order of first occurrence."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return groups
