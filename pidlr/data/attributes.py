"""Convert catalogue columns to attributes and item text: split lists and bin numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pidlr.config import TableLayout
from pidlr.data.cells import select_number_macro
from pidlr.data.columns import normalize_column_name
from pidlr.data.input_files import InputFile
from pidlr.data.lists import detect_list_separator, is_nested, split_cells, split_nested_cells
from pidlr.data.sql import Database, fetch_scalar, quote_identifier
from pidlr.data.timestamps import MONTH_NAME
from pidlr.errors import UserError

BIN_COUNT = 8
MAX_UNBINNED_VALUES = 12  # distinct numbers that are used as categories
MAX_SMALL_COLUMN_VALUES = 12  # too few values to tell whether a column is an identifier
MAX_NESTED_KEYS = 20  # of one column's JSON objects
FREE_TEXT = "it is free text"
# Patterns of column names.
CODE_NAME = r"(^|_)(ids?|code|no|nr|zip|zipcode|postcode)$"
IDENTIFIER_NAME = r"(^|_)(isbn\d*|ean\d*|upc|gtin\d*|barcode|uuid|guid)$"
QUANTITY_NAME = r"year|price|cost|pages|count|duration|runtime|length|weight|minutes|votes"
MEDIA_NAME = r"^(images|videos)_|(^|_)urls?$"
TEXT_NAME = r"description|overview|summary|synopsis|plot|abstract"
PERSON_OR_COMPANY_NAME = r"author|director|artist|brand|publisher|developer|name|title"
# The year is the first or the second group.
DATE_PATTERN = (
    r"(?i:(\d{4})[-/.]\d\d?[-/.]\d\d?|(?:\d\d?[-/.]\d\d?[-/.]"
    rf"|\d\d?[- ]{MONTH_NAME}[- ]|{MONTH_NAME}\.? \d\d?,? )(\d{{4}}))(?:[ T]\d\d?:.*)?"
)
URL_PATTERN = r"(?i)((https?|ftp|s3)://|//|www\.).*|\S+\.(jpe?g|png|gif|webp|svg|html?|pdf)(\?\S*)?"


@dataclass(frozen=True)
class ColumnProfile:
    """Statistics of one column's values, after its lists are split."""

    name: str
    count: int
    distinct_count: int
    number_count: int
    url_count: int
    mean_words: float
    are_integers: bool
    are_years: bool
    are_long_codes: bool
    have_units: bool

    @property
    def is_numeric(self) -> bool:
        """Whether the values are quantities. A few may be placeholders, such as "soon"."""
        is_varied = self.distinct_count > MAX_UNBINNED_VALUES
        is_code = re.search(CODE_NAME, self.name) or self.are_long_codes
        return self.number_count >= 0.9 * self.count and is_varied and not is_code

    def find_skip_reason(self) -> str | None:
        """Return why the values are not useful as attributes, or None if they are."""
        is_large = self.count > MAX_SMALL_COLUMN_VALUES
        is_unique = is_large and self.distinct_count > 0.9 * self.count
        is_quantity = self.are_years or re.search(QUANTITY_NAME, self.name)
        if not self.count:
            return "it is empty"
        if self.url_count >= 0.5 * self.count or re.search(MEDIA_NAME, self.name):
            return "it has URLs or file names"
        if self.mean_words > 6 and self.distinct_count > 0.5 * self.count:
            return FREE_TEXT
        if self.mean_words > 3 and re.search(TEXT_NAME, self.name):
            return FREE_TEXT
        if is_unique and self.have_units and self.number_count < 0.9 * self.count:
            return "write its numbers as 1234.5, without units"
        is_serial = self.are_integers and self.distinct_count == self.count and not is_quantity
        if (
            re.search(IDENTIFIER_NAME, self.name)
            or (is_large and self.are_long_codes and self.distinct_count > 0.5 * self.count)
            or (is_unique and (is_serial or not self.is_numeric))
        ):
            return "it looks like an identifier"
        return None


def _resolve_columns(
    file: InputFile, columns: dict[str, str], key: str, headers: Iterable[str] | None
) -> set[str] | None:
    """Return the names of the `headers` that the config's `key` lists, which must be `columns`."""
    if headers is None:
        return None
    names = set(map(normalize_column_name, headers))
    if unknown := names - columns.keys():
        raise UserError(f"{file} has no column {min(unknown)}, which `{key}` lists")
    return names


def read_attributes(
    db: Database, file: InputFile, columns: dict[str, str], layout: TableLayout
) -> list[str]:
    """Add the `columns` of `catalogue` to `raw_triples` and `raw_items.text`, and return notes.

    `columns` maps each normalized name to its header in `file`. `layout` may select the columns.
    """
    selected = _resolve_columns(file, columns, "attributes", layout.attributes)
    text_columns = _resolve_columns(file, columns, "text_columns", layout.text_columns)
    _resolve_columns(file, columns, "list_separators", layout.list_separators)
    separators = {
        normalize_column_name(key): value for key, value in layout.list_separators.items()
    }
    notes = []
    for column, header in columns.items():
        _create_cells(db, column)
        has_nested_cells = column not in separators and is_nested(db)
        if has_nested_cells:
            split_nested_cells(db)
        elif column in separators:
            split_cells(db, separators[column])
        else:
            split_cells(db, _choose_list_separator(db, column, header))
        keys = db.execute("""SELECT key FROM elements GROUP BY key
                             ORDER BY count(DISTINCT item_id) DESC, key""").fetchall()
        if len(keys) > MAX_NESTED_KEYS:
            notes.append(f"left out all but the {MAX_NESTED_KEYS} most frequent keys of {header}")
        for (key,) in keys[:MAX_NESTED_KEYS] or [("",)]:
            name = normalize_column_name(f"{column} {key}")
            subject = f"the column {header} {key}".strip()
            profile = _create_attribute_values(db, name, key)
            skip_reason = profile.find_skip_reason()
            is_detected_text = skip_reason == FREE_TEXT and column not in (selected or ())
            is_text = is_detected_text if text_columns is None else column in text_columns
            if is_text:
                _append_text(db, key, is_joined=has_nested_cells)
                notes.append(f"text from {subject}")
            if selected is not None:
                skip_reason = None if column in selected else "it is not in `attributes`"
            elif is_text:
                continue
            if not skip_reason:
                # RecBole declares a column of categories as a token.
                is_binned = profile.is_numeric and ":token" not in header
                _insert_triples(db, name, is_binned)
                summary = "numbers, in bins" if is_binned else f"{profile.distinct_count} values"
                notes.append(f"attributes from {subject}: {summary}")
            elif not is_text:
                notes.append(f"left out {subject}: {skip_reason}")
    return notes


def _create_cells(db: Database, column: str) -> None:
    db.execute(f"""
        CREATE OR REPLACE TABLE cells AS
        SELECT DISTINCT item_id, decode_entities(nullify_value({quote_identifier(column)})) AS cell
        FROM catalogue;
        DELETE FROM cells WHERE cell IS NULL;
    """)


def _choose_list_separator(db: Database, column: str, header: str) -> str | None:
    if not header.endswith("_seq"):
        macro = select_number_macro(db, "cells", "cell")
        if fetch_scalar(db, f"SELECT count({macro}(cell)) >= 0.9 * count(*) FROM cells"):
            return None
    is_date = "SELECT avg(regexp_full_match(cell, ?)::INT) >= 0.9 FROM cells"
    if re.search(TEXT_NAME, column) or fetch_scalar(db, is_date, DATE_PATTERN):
        return None
    separator = detect_list_separator(db, column)
    # RecBole declares both lists of words and names of several words as sequences.
    is_sequence = header.endswith("_seq") and not re.search(PERSON_OR_COMPANY_NAME, column)
    return separator or (" " if is_sequence else None)


def _create_attribute_values(db: Database, name: str, key: str) -> ColumnProfile:
    """Create `attribute_values` from the `elements` under `key`, and return their profile."""
    # A date is compared by its year, and pandas writes the year 1990 as 1990.0.
    db.execute(
        r"""CREATE OR REPLACE TABLE attribute_values AS
            SELECT DISTINCT item_id, regexp_replace(
                nullify_value(clean_cell(element)), ?, '\1\2\3') AS value,
                NULL::VARCHAR AS number
            FROM elements WHERE key = ?""",
        [rf"^(?:{DATE_PATTERN}|(-?\d+)\.0)$", key],
    )
    db.execute("DELETE FROM attribute_values WHERE value IS NULL")
    macro = select_number_macro(db, "attribute_values", "value")
    db.execute(f"UPDATE attribute_values SET number = {macro}(value)")
    (statistics,) = db.execute(
        r"""SELECT count(*), count(DISTINCT value), count(number),
                count(*) FILTER (regexp_full_match(value, ?)),
                avg(greatest(len(string_split(value, ' ')), length(value) / 12)),
                bool_and(number::DOUBLE % 1 = 0),
                bool_and(number::DOUBLE BETWEEN 1800 AND 2100),
                avg(regexp_full_match(value, '\d{10,14}|0\d{3,}')::INT) >= 0.9,
                bool_and(regexp_full_match(value, '\d+([., ]\d+)* \pL+'))
            FROM attribute_values""",
        [URL_PATTERN],
    ).fetchall()
    return ColumnProfile(name, *statistics)


def _append_text(db: Database, key: str, is_joined: bool) -> None:
    """Append to `raw_items.text` the `elements` under `key` if `is_joined`, or else the `cells`."""
    parts = "FROM elements WHERE key = $1"
    if not is_joined:
        parts = "SELECT item_id, 0 AS index, cell AS element FROM cells WHERE $1 = ''"
    db.execute(
        rf"""UPDATE raw_items SET text = concat_ws(' ', text, addition)
             FROM (SELECT item_id AS id, clean_cell(regexp_replace(
                       string_agg(element, ' ' ORDER BY index, element),
                       '</?[a-zA-Z][^<>]*>', ' ', 'g')) AS addition
                   FROM ({parts}) GROUP BY item_id)
             WHERE item_id = id""",
        [key],
    )


def _insert_triples(db: Database, name: str, is_binned: bool) -> None:
    """Append `attribute_values` to `raw_triples`, as quantile bins if `is_binned`."""
    values = "FROM attribute_values"
    if is_binned:
        values = f"""
            WITH binned AS (
                SELECT item_id, number,
                    least(floor({BIN_COUNT} * percent_rank() OVER (ORDER BY number::DOUBLE)),
                          {BIN_COUNT - 1}) AS bin
                FROM attribute_values WHERE number IS NOT NULL
            )
            SELECT item_id, value FROM binned JOIN (
                SELECT bin, first(number ORDER BY number::DOUBLE, number) || ' to '
                    || first(number ORDER BY number::DOUBLE DESC, number) AS value
                FROM binned GROUP BY bin) USING (bin)"""
    relation = f"column {name}" if name.isdecimal() else name.replace("_", " ")
    db.execute(
        f"INSERT INTO raw_triples SELECT item_id, ?, value, value FROM ({values})", [relation]
    )
