"""Read interaction files into `raw_interactions`."""

from collections.abc import Sequence

from pidlr.config import TableLayout
from pidlr.data.cells import select_number_macro
from pidlr.data.columns import EVENT_ALIASES, ColumnRoles
from pidlr.data.feedback import MAX_EVENT_TYPES, apply_event_weights, remove_negative_feedback
from pidlr.data.input_files import InputFile
from pidlr.data.limits import require_row_limit
from pidlr.data.loading import ROW_INDEX, drop_table, load_lines, load_table, reject_rows
from pidlr.data.read_report import ReadReport
from pidlr.data.sql import Database, fetch_scalar, quote_identifier
from pidlr.data.timestamps import build_seconds_query, detect_time_column, find_time_of_day_column
from pidlr.errors import UserError

ID_ROLES = ["user_id", "item_id"]
OPTIONAL_ROLES = ["timestamp", "rating", "event_type", "quantity", "label"]
ITEM_LIST_COLUMN = "2+"  # in `columns`: each line has a user and all of that user's items
GUEST_IDS = ("guest", "anonymous")
LABEL_SQL = """coalesce(TRY_CAST(replace(label, ',', '.') AS DOUBLE),
                        TRY_CAST(label AS BOOLEAN)::DOUBLE)"""


def read_events(
    db: Database,
    files: Sequence[tuple[InputFile, str | None]],
    layout: TableLayout,
    report: ReadReport,
) -> str:
    """Create `raw_interactions` from `files`, each with its split, if the source has splits.

    Adds to `raw_rejections` and to `report`. Returns the header of the item id's column.
    """
    db.execute("""CREATE TABLE feedback (
        user_id VARCHAR, item_id VARCHAR, timestamp DOUBLE, rating DOUBLE, split VARCHAR,
        event_index BIGINT, event_type VARCHAR, quantity DOUBLE, is_positive BOOLEAN,
        weight DOUBLE DEFAULT 1)""")
    first_file = files[0][0]
    timestamp_flags = set()
    for file, split in files:
        headers = _load_events(db, file, layout, report)
        timestamp_flags.add("timestamp" in headers)
        if len(timestamp_flags) > 1:
            raise UserError(f"Only one of {first_file} and {file} has a timestamp column")
        _remove_incomplete_rows(db, file, "timestamp" in headers, report)
        _append_events(db, file, split, layout, "timestamp" in headers)
        row_count = fetch_scalar(db, "SELECT count(*) FROM feedback")
        require_row_limit(row_count, f"With {file}, the interactions have")
    if layout.order == "rows":
        report.notes.append("each user's events are in the order of their rows")
    elif True not in timestamp_flags:
        report.notes.append(
            "no timestamp, so each user's events are in a seeded random order. "
            "If the rows are in time order, set `order` to rows"
        )
    _clear_unrated(db, report)
    apply_event_weights(db, layout.event_weights, str(first_file), report)
    remove_negative_feedback(db, report)
    if row_count and not fetch_scalar(db, "SELECT count(*) FROM feedback"):
        raise UserError(f"{first_file} has no positive event. See `event_weights` and `columns`.")
    for column in ("event_type", "quantity", "is_positive"):
        db.execute(f"ALTER TABLE feedback DROP COLUMN {column}")
    db.execute("ALTER TABLE feedback RENAME TO raw_interactions")
    return headers["item_id"]


def _load_events(
    db: Database, file: InputFile, layout: TableLayout, report: ReadReport
) -> dict[str, str]:
    """Create `events`, with a text column for every role, and return the assigned headers."""
    overrides: dict[str, str | None] = {str(role): name for role, name in layout.columns.items()}
    if layout.order == "rows":
        overrides["timestamp"] = None
    if overrides.get("item_id") == ITEM_LIST_COLUMN:
        load_lines(db, "event_lines", file)
        db.execute(rf"""
            CREATE OR REPLACE VIEW event_rows AS
            SELECT row_number() OVER (ORDER BY {ROW_INDEX}, index) - 1 AS {ROW_INDEX},
                user_id, item_id
            FROM (SELECT {ROW_INDEX}, ids[1] AS user_id, unnest(ids[2:]) AS item_id,
                      generate_subscripts(ids[2:], 1) AS index
                  FROM (SELECT *, regexp_extract_all(line, '[^\s,;]+') AS ids FROM event_lines))
        """)
        columns = {"user_id": "1", "item_id": ITEM_LIST_COLUMN}
    else:
        roles = ColumnRoles(ID_ROLES, OPTIONAL_ROLES, EVENT_ALIASES, overrides, "columns")
        columns = load_table(db, "event_rows", file, roles)
    headers = {role: columns.pop(role) for role in ID_ROLES + OPTIONAL_ROLES if role in columns}
    _unassign_false_matches(db, file, headers, overrides, report)
    cells = {
        role: f"nullify_{'id' if role in ID_ROLES else 'value'}({role})"
        if role in headers
        else "NULL"
        for role in ID_ROLES + OPTIONAL_ROLES
    }
    time_column = "timestamp" if "timestamp" in headers else None
    if not time_column and "timestamp" not in overrides:
        time_column = detect_time_column(db, "event_rows", file, columns)
    assignments = {role: repr(header) for role, header in headers.items()}
    if time_column:
        headers.setdefault("timestamp", columns.get(time_column, ""))
        assignments["timestamp"] = repr(headers["timestamp"])
        cells["timestamp"] = f"nullify_value({quote_identifier(time_column)})"
        if clock_column := find_time_of_day_column(db, "event_rows", time_column, columns):
            cells["timestamp"] += (
                f" || coalesce(' ' || nullify_value({quote_identifier(clock_column)}), '')"
            )
            assignments["timestamp"] += f" with {columns[clock_column]!r}"
        elif (
            headers["timestamp"].lower() == "date"
            and "time" in columns
            and "timestamp" not in overrides
        ):
            raise UserError(
                f"{file}: the timestamp could be date or time. Choose one with `columns`."
            )
    report.notes.append(
        f"{file.path.name}: " + ", ".join(f"{role} is {text}" for role, text in assignments.items())
    )
    selection = ", ".join(f"({cell})::VARCHAR AS {role}" for role, cell in cells.items())
    db.execute(f"CREATE OR REPLACE TABLE events AS SELECT {ROW_INDEX}, {selection} FROM event_rows")
    drop_table(db, "event_rows")
    for role in ID_ROLES:
        normalize_ids(db, "events", file, role)
    return headers


def normalize_ids(db: Database, table: str, file: InputFile, column: str) -> None:
    """Undo the conversion of the ids in `table`'s `column` to floats, or raise UserError."""
    reject_rows(
        db,
        table,
        file,
        rf"contains({column}, 'E+') AND regexp_full_match({column}, '\d([.,]\d+)?E\+\d\d')",
        column,
        f"a spreadsheet has rounded the {column} to {{}}. Export the column as text.",
    )
    # pandas writes the id 7 as 7.0 if the column has an empty cell.
    is_other = rf"NOT regexp_full_match({column}, '\d+\.0')"
    if not fetch_scalar(db, f"SELECT 1 FROM {table} WHERE {is_other} LIMIT 1"):
        db.execute(f"UPDATE {table} SET {column} = {column}[:-3]")


def _unassign_false_matches(
    db: Database,
    file: InputFile,
    headers: dict[str, str],
    overrides: dict[str, str | None],
    report: ReadReport,
) -> None:
    """Remove from `headers` each column that has an alias's name, but other values."""
    checks = {
        "event_type": (
            f"count(DISTINCT event_type) > {MAX_EVENT_TYPES}",
            f"it has more than {MAX_EVENT_TYPES} values",
        ),
        "label": (
            f"count(nullify_value(label)) > count(*) FILTER ({LABEL_SQL} IN (-1, 0, 1))",
            "it has values other than 0 and 1",
        ),
    }
    for role, (condition, reason) in checks.items():
        if role in headers and fetch_scalar(db, f"SELECT {condition} FROM event_rows"):
            message = f"{headers.pop(role)!r} is not the {role}: {reason}"
            if role in overrides:
                raise UserError(f"{file}: {message}")
            report.notes.append(f"{file.path.name}: {message}")


def _remove_incomplete_rows(
    db: Database, file: InputFile, has_timestamp: bool, report: ReadReport
) -> None:
    """Delete and count the rows of `events` that lack a user, an item or a timestamp."""
    conditions = {
        "user_id": f"user_id IS NULL OR lower(user_id) IN {GUEST_IDS}",
        "item_id": "item_id IS NULL",
    }
    if has_timestamp:  # MySQL writes a missing date as zeros
        conditions["timestamp"] = "timestamp IS NULL OR starts_with(timestamp, '0000-00-00')"
    for role, condition in conditions.items():
        deleted_count = fetch_scalar(db, f"DELETE FROM events WHERE {condition}")
        report.dropped[f"rows without {'an' if role == 'item_id' else 'a'} {role}"] += deleted_count
        remaining_count = fetch_scalar(db, "SELECT count(*) FROM events")
        if deleted_count > (remaining_count if role == "timestamp" else 100 * remaining_count):
            raise UserError(
                f"{file}: {role} is empty in {deleted_count:,} rows, which is most of them. "
                "Choose another column with `columns`"
                + (", or null for none." if role == "timestamp" else ".")
            )


def _append_events(
    db: Database, file: InputFile, split: str | None, layout: TableLayout, has_timestamp: bool
) -> None:
    """Parse the text columns of `events`, and move its rows to `feedback`."""
    numbers = {
        "rating": "TRY_CAST(replace(rating, ',', '.') AS DOUBLE)",
        "quantity": f"{select_number_macro(db, 'events', 'quantity')}(quantity)::DOUBLE",
    }
    for role, number in numbers.items():
        is_invalid = f"{role} IS NOT NULL AND NOT coalesce(isfinite({number}), false)"
        message = f"the {role} {{}} is not a number. To ignore it, set {role} to null in `columns`."
        reject_rows(db, "events", file, is_invalid, role, message)
    query = "SELECT *, NULL AS seconds FROM events"
    if has_timestamp and fetch_scalar(db, "SELECT count(*) FROM events"):
        query = build_seconds_query(db, "events", file, layout.time_format)
    first_index = fetch_scalar(db, "SELECT coalesce(max(event_index) + 1, 0) FROM feedback")
    event_index = f"{first_index} + {ROW_INDEX}" if layout.order == "rows" else "NULL"
    db.execute(
        f"""INSERT INTO feedback BY NAME
            SELECT user_id, item_id, seconds AS timestamp, {numbers["rating"]} AS rating,
                ? AS split, {event_index} AS event_index, event_type,
                {numbers["quantity"]} AS quantity, {LABEL_SQL} > 0 AS is_positive
            FROM ({query})""",
        [split],
    )
    db.execute("DROP TABLE events; DROP TABLE IF EXISTS split_text")


def _clear_unrated(db: Database, report: ReadReport) -> None:
    """Clear the rating 0 if it is the most frequent one of a scale, where it means "not rated"."""
    if fetch_scalar(
        db, "SELECT mode(rating) = 0 AND min(rating) = 0 AND max(rating) >= 5 FROM feedback"
    ):
        row_count = fetch_scalar(db, "UPDATE feedback SET rating = NULL WHERE rating = 0")
        report.notes.append(
            f"0 is the most frequent rating, so its {row_count:,} events are unrated"
        )
