"""Find an event table's time column, and convert it to seconds since the epoch."""

import re
from collections.abc import Iterable

import duckdb

from pidlr.data.cells import select_number_macro
from pidlr.data.input_files import InputFile
from pidlr.data.loading import reject_rows
from pidlr.data.sql import Database, fetch_scalar, quote_identifier, quote_literal
from pidlr.errors import UserError

SAMPLE_SIZE = 1000
TIME_OF_DAY = (
    r"(\d\d?):([0-5]\d)(?::([0-6]\d(?:\.\d+)?))?\pZ*(?:([ap])\.?\pZ?m\.?)?"
    r"\pZ*(?:z|utc|gmt)?\pZ*(?:([-+])(\d\d?):?(\d\d)?)?"
)
TIME_FIELDS = ["prefix", "hour", "minute", "second", "meridiem", "sign", "zone_hours"]
TIME_FIELDS += ["zone_minutes", "suffix"]
MONTH_ABBREVIATIONS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTH_NAME = f"(?:{MONTH_ABBREVIATIONS})[a-z]*"
DATE_PATTERN = (
    rf"(?i)^\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}([ t,]|$)|\d\W?{MONTH_NAME}\W*\d\d"
    rf"|\b{MONTH_NAME}\W+\d\d?\w*\W+\d\d|^(19|20)\d\d(0\d|1[0-2])[0-3]\d(\d{{6}})?$"
)
EPOCH_PATTERN = r"^(9\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?$"
# Columns that may hold dates or large numbers, but not the event's time.
OTHER_COLUMN_PATTERN = (
    r"birth|dob|sign_?up|regist|join|since|release|publi|expir|phone|price|amount"
    r"|(^|_)(id|no|number|code|session|order|invoice)$"
)
DIGIT_FORMATS = {
    6: ["%y%m%d", "%d%m%y", "%m%d%y"],
    8: ["%Y%m%d", "%d%m%Y", "%m%d%Y"],
    10: ["%Y%m%d%H"],
    12: ["%Y%m%d%H%M"],
    14: ["%Y%m%d%H%M%S"],
}
# Spreadsheets count days from 1899-12-30. This range is the years 2000 to 2049.
SERIAL_DAY_RANGE = (36526, 54789)
SERIAL_DAY_OF_EPOCH = 25569
FORMAT_ADVICE = "Give the pattern with `time_format`, such as %d/%m/%Y %H:%M."


def _matches_sample(db: Database, view: str, column: str, pattern: str) -> bool:
    """Return whether `pattern` occurs in nine tenths of the first values of `view`'s `column`."""
    values = f"SELECT nullify_value({quote_identifier(column)}) AS value FROM {view}"
    return bool(
        fetch_scalar(
            db,
            f"SELECT avg(regexp_matches(value, ?)::INT) >= 0.9 FROM ({values} LIMIT {SAMPLE_SIZE})",
            pattern,
        )
    )


def detect_time_column(
    db: Database, view: str, file: InputFile, columns: Iterable[str]
) -> str | None:
    """Return the one of `view`'s `columns` that holds dates or Unix times, or None."""
    matches = [
        column
        for column in columns
        if not re.search(OTHER_COLUMN_PATTERN, column)
        and _matches_sample(db, view, column, f"{DATE_PATTERN}|{EPOCH_PATTERN}")
    ]
    if len(matches) > 1:
        raise UserError(
            f"{file}: the timestamp could be {' or '.join(matches)}. Choose one with `columns`."
        )
    return matches[0] if matches else None


def find_time_of_day_column(
    db: Database, view: str, date_column: str, columns: Iterable[str]
) -> str | None:
    """Return the one of `view`'s `columns` with the time of day that `date_column` lacks."""
    if _matches_sample(db, view, date_column, f":|{EPOCH_PATTERN}"):
        return None
    matches = [
        column
        for column in columns
        if re.search(r"time(_of_day)?$|^hour$", column)
        and _matches_sample(db, view, column, f"(?i)^{TIME_OF_DAY}$")
    ]
    return matches[0] if len(matches) == 1 else None


def build_seconds_query(db: Database, table: str, file: InputFile, time_format: str | None) -> str:
    """Return a query for `table` with the column `seconds`, parsed from its text `timestamp`.

    `time_format` is a strptime pattern. Without it, an ambiguous column raises UserError.
    """

    def parses_all(expression: str) -> bool:
        is_unparsed = f"NOT coalesce(isfinite({expression}), false)"
        return not fetch_scalar(db, f"SELECT 1 FROM {table} WHERE {is_unparsed} LIMIT 1")

    if time_format:
        seconds = f"epoch(try_strptime(timestamp, {quote_literal(time_format)}))"
        message = f"the timestamp {{}} does not match the `time_format` {time_format}"
        try:
            reject_rows(db, table, file, f"{seconds} IS NULL", "timestamp", message)
        except duckdb.Error as error:
            raise UserError(f"time_format: {str(error).partition('\n')[0]}") from None
        return f"SELECT *, {seconds} AS seconds FROM {table}"
    # The year must come first and in full: DuckDB would read 01/02/03 as a day in the year 1.
    iso = r"epoch(TRY_CAST(regexp_extract(timestamp, '^\d{4}\D.*') AS TIMESTAMPTZ))"
    if parses_all("TRY_CAST(timestamp AS BIGINT)") and not _has_period(db, table):
        number = "timestamp::DOUBLE"
    elif parses_all(iso):
        return f"SELECT *, {iso} AS seconds FROM {table}"
    else:
        sample = f"(FROM {table} LIMIT {SAMPLE_SIZE})"
        number = f"{select_number_macro(db, sample, 'timestamp')}(timestamp)::DOUBLE"
        if fetch_scalar(db, f"SELECT count({number}) <= count(*) / 2 FROM {sample}"):
            return _build_date_query(db, table, file)
        _reject_unparsed(db, table, file, f"{number} IS NULL")
    return _build_digit_date_query(db, table, file) or _build_number_query(db, table, file, number)


def _has_period(db: Database, table: str) -> bool:
    return bool(fetch_scalar(db, f"SELECT 1 FROM {table} WHERE contains(timestamp, '.') LIMIT 1"))


def _reject_unparsed(db: Database, table: str, file: InputFile, condition: str) -> None:
    message = f"the timestamp {{}} cannot be read. {FORMAT_ADVICE}"
    reject_rows(db, table, file, condition, "timestamp", message)


def _build_number_query(db: Database, table: str, file: InputFile, number: str) -> str:
    """Convert `number` from serial days, seconds or a finer unit, for dates after 1973."""
    reject_rows(
        db,
        table,
        file,
        r"regexp_full_match(timestamp, '\d[.,]\d{1,5}E\+(09|1\d)')",
        "timestamp",
        "a spreadsheet has rounded the timestamp to {}. Export the column as whole numbers.",
    )
    minimum, low, high, intermediate_count = fetch_scalar(
        db,
        f"""SELECT [min(time), min(time) FILTER (time > 1e8), max(time),
                count(*) FILTER (time BETWEEN 1e10 AND 1e11)]
            FROM (SELECT {number} AS time FROM {table})""",
    )
    if SERIAL_DAY_RANGE[0] <= minimum <= high <= SERIAL_DAY_RANGE[1]:
        return (
            f"SELECT *, round(({number} - {SERIAL_DAY_OF_EPOCH}) * 86400) AS seconds FROM {table}"
        )
    if low and low < 1e10 and high > 1e11 and not intermediate_count:
        raise UserError(
            f"{file}: timestamp mixes seconds ({low:.0f}) and milliseconds ({high:.0f})"
        )
    units_per_second = 1000 ** sum(high > limit for limit in (1e11, 1e14, 1e17))
    return f"SELECT *, {number} / {units_per_second} AS seconds FROM {table}"


def _build_digit_date_query(db: Database, table: str, file: InputFile) -> str | None:
    """Parse dates such as 12312023. Return None if the numbers of `table` are not dates."""
    digits = "split_part(timestamp, '.', 1)"
    sample = f"(SELECT {digits} AS date_text FROM {table} LIMIT {SAMPLE_SIZE})"
    width = fetch_scalar(db, f"SELECT max(len(date_text)) FROM {sample}")
    if width == 7:  # a spreadsheet drops the zero of 01312024
        width = 8
    readings = [
        f"""CASE WHEN len(date_text) IN ({width - 1}, {width})
                AND year(try_strptime(lpad(date_text, {width}, '0'), '{pattern}'))
                    BETWEEN 1900 AND 2099
            THEN try_strptime(lpad(date_text, {width}, '0'), '{pattern}') END"""
        for pattern in DIGIT_FORMATS.get(width, [])
    ]
    readings = [
        reading
        for reading in readings
        if fetch_scalar(
            db,
            f"SELECT count({reading}) > 0.7 * count(*) FROM {sample}",
        )
    ]
    if not readings:
        return None
    db.execute(f"""CREATE OR REPLACE VIEW split_timestamps AS
                   SELECT *, {digits} AS date_part, 0 AS time_of_day FROM {table}""")
    return _join_dates(db, file, "date_part", readings)


def _build_date_query(db: Database, table: str, file: InputFile) -> str:
    """Parse text of a date and an optional time of day, in one order of day and month."""
    db.execute(
        f"""CREATE OR REPLACE TABLE split_text AS
            SELECT * EXCLUDE (parts),
                if(parts.hour = '', timestamp, parts.prefix || ' ' || parts.suffix) AS date_part,
                CASE WHEN parts.hour = '' THEN 0
                     WHEN parts.hour::INT <= if(parts.meridiem = '', 24, 12) THEN
                    3600 * CASE parts.meridiem WHEN '' THEN parts.hour::INT
                        WHEN 'a' THEN parts.hour::INT % 12 ELSE parts.hour::INT % 12 + 12 END
                    + 60 * parts.minute::INT + ('0' || parts.second)::DOUBLE
                    - if(parts.sign = '-', -60, 60)
                        * (60 * ('0' || parts.zone_hours)::INT + ('0' || parts.zone_minutes)::INT)
                END AS time_of_day
            FROM (SELECT *, regexp_extract(lower(timestamp), ?, {TIME_FIELDS}) AS parts
                  FROM {table})""",
        [f"^(.*?)t?{TIME_OF_DAY}(.*)$"],
    )
    db.execute("CREATE OR REPLACE VIEW split_timestamps AS FROM split_text")
    _reject_unparsed(db, "split_timestamps", file, "time_of_day IS NULL")
    # "Wed, January 31st, 2024" becomes "jan 31 2024".
    date_text = rf"""trim(regexp_replace(regexp_replace(regexp_replace(regexp_replace(
        lower(date_part), '\b((mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of)\b', '', 'g'),
        '(\d)(st|nd|rd|th)\b', '\1', 'g'), '({MONTH_ABBREVIATIONS})[a-z]*', ' \1 '),
        '([^\pL\d]|[年月日])+', ' ', 'g'))"""
    orders = ["%d %m %Y", "%Y %m %d"]
    # No locale writes the month first with periods.
    has_no_periods = r"NOT regexp_matches(date_part, '^\d+\.\d+\.')"
    if fetch_scalar(db, f"SELECT 1 FROM split_timestamps WHERE {has_no_periods} LIMIT 1"):
        orders.append("%m %d %Y")
    readings = []
    for order in orders:
        long_formats = [order, "%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d"]
        short_formats = [order.replace("%Y", "%y"), "%d %b %y", "%b %d %y"]
        readings.append(rf"""CASE WHEN regexp_matches(date_text, '\d{{4}}')
                             THEN try_strptime(date_text, {long_formats})
                             ELSE try_strptime(date_text, {short_formats}) END""")
    return _join_dates(db, file, date_text, readings)


def _join_dates(db: Database, file: InputFile, date_text: str, readings: list[str]) -> str:
    """Return a query that adds `seconds` to `split_timestamps`, by the best of `readings`.

    `readings` are SQL expressions of `date_text`. The best one parses the most dates and spans the
    fewest years: 31/12/23 and 01/01/24 are not in 2031 and 2001.
    """
    db.execute(f"""
        CREATE OR REPLACE TABLE dates AS
        SELECT date_part, [{", ".join(readings)}] AS days
        FROM (SELECT date_part, {date_text} AS date_text
              FROM (SELECT DISTINCT date_part FROM split_timestamps))
    """)
    scores = {
        day: fetch_scalar(
            db,
            f"SELECT [count({day}), coalesce(year(min({day})) - year(max({day})), 0)] FROM dates",
        )
        for day in (f"days[{number}]" for number in range(1, len(readings) + 1))
    }
    best, *tied = [day for day, score in scores.items() if score == max(scores.values())]

    def select_dates(condition: str) -> str:
        return f"date_part IN (SELECT date_part FROM dates WHERE {condition})"

    _reject_unparsed(db, "split_timestamps", file, select_dates(f"{best} IS NULL"))
    message = f"in {{}}, the day or the month could come first. {FORMAT_ADVICE}"
    for day in tied:
        is_ambiguous = select_dates(f"{best} != {day}")
        reject_rows(db, "split_timestamps", file, is_ambiguous, "timestamp", message)
    return f"""SELECT *, epoch({best}) + time_of_day AS seconds
               FROM split_timestamps JOIN dates USING (date_part)"""
