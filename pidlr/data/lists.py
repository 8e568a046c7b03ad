"""Split the cells of a catalogue column that hold several values."""

import ast
import json
import re
import warnings
from collections.abc import Iterator

import pyarrow as pa

from pidlr.data.sql import Database, fetch_scalar

MAX_WORDS_PER_ELEMENT = 4  # longer parts are clauses of prose
MIN_RECOMBINED_FRACTION = 0.25
NESTED_PATTERN = r"(?s)\[.*\]|\{.*\}|\('.*\)|'.*', ?'.*'"
_QUOTED_WORD_PATTERN = r"'.*'"
NAME_KEYS = ("name", "title", "label")


def is_nested(db: Database) -> bool:
    """Return whether `cells` holds JSON or Python literals, or lists in brackets."""
    return bool(
        fetch_scalar(
            db,
            """SELECT bool_or(regexp_full_match(cell, $1))
                   AND avg((regexp_full_match(cell, $1) OR regexp_full_match(cell, $2))::INT) >= 0.5
                   OR bool_or(regexp_full_match(cell, '\\[["''].*["'']\\]'))
               FROM cells""",
            NESTED_PATTERN,
            _QUOTED_WORD_PATTERN,
        )
    )


def _parse_nested(cell: str) -> object:
    """Parse `cell` as JSON, as a Python or NumPy literal, or as `[a, b]` or `{a,b}`."""
    try:
        return json.loads(cell, parse_int=str, parse_float=str)
    except ValueError, RecursionError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # of invalid escape sequences
            return ast.literal_eval(re.sub(r"""(?<=[^\s,:[(]['"])\s+(?=['"])""", ", ", cell))
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        if not re.fullmatch(NESTED_PATTERN, cell):
            return cell
        return [part.strip("""'" """) for part in re.findall(r' *"[^"]*"|[^,[\]{}]+', cell)]


def _iter_leaves(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each scalar in `value` with the keys above it. A record with a name is that name."""
    if isinstance(value, dict):
        for name, element in value.items():
            yield from _iter_leaves(element, f"{key} {name}".strip())
    elif isinstance(value, list | tuple | set):
        for element in sorted(value, key=str) if isinstance(value, set) else value:
            names = (
                [element[k] for k in NAME_KEYS if k in element] if isinstance(element, dict) else []
            )
            yield from _iter_leaves(names[0] if names else element, key)
    elif value is not None:
        yield key, str(value).encode(errors="replace").decode()  # JSON allows lone surrogates


def split_nested_cells(db: Database) -> None:
    """Create `elements(item_id, key, index, element)` from the nested values of `cells`."""
    # DuckDB does not parse Python literals. Each distinct cell is parsed once.
    cells = db.sql("SELECT DISTINCT cell FROM cells").to_arrow_table()["cell"]
    leaves = [list(_iter_leaves(_parse_nested(cell))) for cell in cells.to_pylist()]
    leaf_type = pa.list_(pa.struct({"key": pa.string(), "element": pa.string()}))
    db.register("parsed_cells", pa.table({"cell": cells, "leaves": pa.array(leaves, leaf_type)}))
    db.execute("""
        CREATE OR REPLACE TABLE elements AS
        SELECT item_id, coalesce(clean_cell(leaf.key), '') AS key, index, leaf.element
        FROM (SELECT item_id, unnest(leaves) AS leaf, generate_subscripts(leaves, 1) AS index
              FROM cells JOIN parsed_cells USING (cell))
    """)


def split_cells(db: Database, separator: str | None) -> None:
    """Create `elements(item_id, key, index, element)` by splitting `cells` at `separator`."""
    db.execute(
        """CREATE OR REPLACE TABLE elements AS
           SELECT item_id, '' AS key, generate_subscripts(parts, 1) AS index,
               unnest(parts) AS element
           FROM (SELECT item_id, coalesce(if($1 IS NULL, NULL, string_split(cell, $1)), [cell])
                     AS parts FROM cells)""",
        [separator],
    )


def detect_list_separator(db: Database, column: str) -> str | None:
    """Return the separator of the lists in `cells`, or None if each cell is one value.

    A comma also occurs within values, as in "Austin, TX" and "Doe, Jane". It separates elements if
    they recur in other positions, or if `column` is a plural and the cells' lengths vary.
    """
    for separator in ("|", ";", " > ", "\n", ","):
        fraction, mean_words, recombined_fraction, length_count = fetch_scalar(
            db,
            r"""WITH lists AS (
                    SELECT [trim(part) FOR part IN string_split(cell, $1)] AS parts FROM cells
                ), later AS (SELECT unnest(parts[2:]) AS part FROM lists)
                SELECT [
                    (SELECT avg((len(parts) > 1)::INT) FROM lists),
                    avg(len(string_split(part, ' '))),
                    avg((part IN (SELECT parts[1] FROM lists))::INT),
                    (SELECT count(DISTINCT len(parts)) FROM lists)]
                FROM later""",
            separator,
        )
        if not fraction:
            continue
        if separator == "|" and fraction > 0.01:
            return separator
        is_plural = bool(re.search(r"([^su]s|cast|list)$", column))
        is_list = separator != "," and fraction > 0.01
        is_list |= recombined_fraction >= MIN_RECOMBINED_FRACTION
        is_list |= is_plural and length_count > 1 and not _has_company_suffixes(db)
        if is_list and mean_words <= MAX_WORDS_PER_ELEMENT:
            return separator
    return None


def _has_company_suffixes(db: Database) -> bool:
    """Return whether most commas in `cells` precede a suffix such as "Inc." or "Jr."."""
    return fetch_scalar(
        db,
        r"""SELECT avg(regexp_matches(cell, '(?i), (inc|ltd|llc|co|jr|sr)\b')::INT) > 0.5
            FROM cells WHERE contains(cell, ',')""",
    )
