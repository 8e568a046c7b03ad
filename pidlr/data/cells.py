"""SQL macros that clean a cell and recognize missing values, URIs and formatted numbers."""

import html
import re

from pidlr.data.sql import Database, fetch_scalar

# Terminal escape sequences, control characters except tab and line feed, and bidi overrides.
CONTROL_PATTERN = (
    "\x1b\\[[0-?]*[ -/]*[@-~]|\x1b\\][^\x07\x1b]*(?:\x07|\x1b\\\\)"
    "|[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\u202a-\u202e\u2066-\u2069\ufeff]"
)
_HTML_ENTITY_PATTERN = r"&#?\w+;"
_NULL_SPELLINGS = ("na", "n/a", "#n/a", "<na>", "null", "(null)", r"\n", "nan", "nat", "none")
_PLACEHOLDERS = ("n.a.", "nil", "undefined", "-", "--", "\u2013", "\u2014", "?")
_FORMULA_ERRORS = ("#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!")


def remove_control_characters(text: str) -> str:
    """Return `text` without the characters that a terminal would interpret."""
    return re.sub(CONTROL_PATTERN, "", text)


def _unescape_html(text: str) -> str:
    # html.unescape alone also replaces entities without a semicolon, as in "R&notes".
    unescaped = re.sub(r"&(?:amp;)*(#?\w+;)", lambda match: html.unescape(f"&{match[1]}"), text)
    return remove_control_characters(unescaped)


def define_cell_macros(db: Database) -> None:
    """Define this module's macros in `db`."""
    db.create_function("unescape_html", _unescape_html, ["VARCHAR"], "VARCHAR")
    db.execute(rf"""
        CREATE MACRO clean_cell(cell) AS CASE
            WHEN regexp_full_match(cell, '[!-~]([ -~]*[!-~])?') THEN cell
            ELSE nullif(regexp_replace(
                cell, '^[\s\pZ\x{{200b}}]+|[\s\pZ\x{{200b}}]+$|{CONTROL_PATTERN}', '', 'g'), '')
            END;
        CREATE MACRO decode_entities(cell) AS CASE
            WHEN regexp_matches(cell, '{_HTML_ENTITY_PATTERN}') THEN unescape_html(cell)
            ELSE cell END;
        CREATE MACRO nullify_id(cell) AS CASE
            WHEN strlen(cell) > 6 OR lower(cell) NOT IN ({_format_list(_NULL_SPELLINGS)})
            THEN cell END;
        CREATE MACRO nullify_value(cell) AS CASE
            WHEN lower(cell)
                NOT IN ({_format_list(_NULL_SPELLINGS + _PLACEHOLDERS + _FORMULA_ERRORS)})
            THEN cell END;
        CREATE MACRO is_uri(cell) AS regexp_full_match(cell, '(?i)<?(https?|ftp)://\S+');
        CREATE MACRO get_local_name(cell) AS
            if(is_uri(cell), regexp_extract(cell, '([^/#>]+)/?>?$', 1), cell);
        CREATE MACRO format_entity_name(cell) AS
            replace(coalesce(try(url_decode(cell)), cell), '_', ' ');
    """)
    _define_number_macros(db)


def _format_list(values: tuple[str, ...]) -> str:
    return ", ".join(f"'{value}'" for value in values)


def _define_number_macros(db: Database) -> None:
    """Define two macros that return a number as `-1234.5`, or NULL if the cell is none."""
    # The minus sign, and the full-width period, comma and digits.
    variants = "".join(map(chr, [0x2212, 0xFF0E, 0xFF0C, *range(0xFF10, 0xFF1A)]))
    db.execute(f"CREATE MACRO get_digit_variants() AS '{variants}'")
    db.execute(r"""
        -- Removes currency symbols, and spaces or apostrophes between groups of digits.
        CREATE MACRO strip_number(cell) AS regexp_replace(regexp_replace(regexp_replace(
            translate(cell, get_digit_variants(), '-.,0123456789'),
            '^\+|\pZ?[\p{Sc}%]\pZ?', '', 'g'),
            '[\pZ''\x{2019}](\d{3})', '\1', 'g'), '^\((.*)\)$', '-\1');
        CREATE MACRO normalize_decimal_point(cell) AS nullif(replace(regexp_extract(
            strip_number(cell),
            '^-?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?|\.\d+)([eE][-+]?\d{1,2})?$'), ',', ''), '');
        CREATE MACRO normalize_decimal_comma(cell) AS nullif(replace(replace(regexp_extract(
            strip_number(cell),
            '^-?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d{1,2})?$'), '.', ''), ',', '.'), '');
    """)


def select_number_macro(db: Database, table: str, column: str) -> str:
    """Return the name of the macro whose decimal mark fits more values of `table`'s `column`."""
    point_count, comma_count, has_period, has_integer = fetch_scalar(
        db,
        rf"""SELECT [count(normalize_decimal_point(value)), count(normalize_decimal_comma(value)),
                 count(*) FILTER (contains(value, '.')),
                 count(*) FILTER (regexp_full_match(strip_number(value), '-?\d+'))]
             FROM (SELECT DISTINCT {column} AS value FROM {table})""",
    )
    # If both fit, every mark precedes three digits. Beside 900, the period of 1.200 groups digits.
    is_grouped_by_period = comma_count == point_count and has_period and has_integer
    if comma_count > point_count or is_grouped_by_period:
        return "normalize_decimal_comma"
    return "normalize_decimal_point"
