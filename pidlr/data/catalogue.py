"""Read an item file into `raw_items`, and match its ids with those of the interactions."""

from pidlr.config import TableLayout
from pidlr.data.attributes import read_attributes
from pidlr.data.columns import ITEM_ALIASES, ColumnRoles, convert_to_alias
from pidlr.data.events import normalize_ids
from pidlr.data.input_files import InputFile
from pidlr.data.loading import drop_table, load_table
from pidlr.data.read_report import ReadReport
from pidlr.data.sql import Database, fetch_scalar, quote_identifier
from pidlr.errors import UserError

MAX_MEAN_TITLE_LENGTH = 50  # of a `description` column that serves as the title


def read_catalogue(
    db: Database,
    file: InputFile | None,
    event_id_header: str,
    layout: TableLayout,
    report: ReadReport,
) -> None:
    """Create `raw_items` and `raw_triples` from `file`, or from the interactions without one.

    `event_id_header` is the header of the interactions' item id, which `file` may share.
    """
    db.execute("""
        CREATE TABLE raw_items (item_id VARCHAR, title VARCHAR, text VARCHAR);
        CREATE TABLE raw_triples (item_id VARCHAR, relation VARCHAR, entity VARCHAR, name VARCHAR);
    """)
    if not file:
        db.execute(
            "INSERT INTO raw_items SELECT DISTINCT item_id, item_id, NULL FROM raw_interactions"
        )
        report.notes.append("no item file, so each item's title is its id")
        return
    shared_name = convert_to_alias(event_id_header)
    id_aliases = list(ITEM_ALIASES["item_id"])
    # In the item file, a column such as `product` may hold the title.
    id_aliases.insert(1 if shared_name.endswith(("id", "asin")) else len(id_aliases), [shared_name])
    overrides = {str(role): name for role, name in layout.item_columns.items()}
    aliases = {**ITEM_ALIASES, "item_id": id_aliases}
    columns = load_table(
        db,
        "item_rows",
        file,
        ColumnRoles(["item_id"], ["title"], aliases, overrides, "item_columns"),
    )
    db.execute("CREATE TABLE catalogue AS FROM item_rows")
    drop_table(db, "item_rows")
    report.dropped["item rows without an item_id"] += fetch_scalar(
        db, "DELETE FROM catalogue WHERE nullify_id(item_id) IS NULL"
    )
    report.dropped["item rows with totals"] += fetch_scalar(
        db,
        """DELETE FROM catalogue WHERE regexp_full_match(item_id, '(?i)(grand |sub)?totals?:?|sum')
               AND item_id NOT IN (SELECT item_id FROM raw_interactions)""",
    )
    normalize_ids(db, "catalogue", file, "item_id")
    id_header = columns.pop("item_id")
    _require_matching_ids(db, file, id_header, columns)

    title_column = "title" if "title" in columns else _detect_title_column(db, columns)
    note = f"{file.path.name}: item_id is {id_header!r}, "
    if title_column:
        report.notes.append(f"{note}title is {columns.pop(title_column)!r}")
    else:
        report.notes.append(f"{note}and it serves as the title unless `item_columns` names one")
    # A title such as NA or None is a word. These two come only from a database.
    title = f"nullif(nullif({quote_identifier(title_column or 'item_id')}, '\\N'), 'NULL')"
    title = f"regexp_replace({title}, '(?i)</?(b|i|u|em|strong)>', '', 'g')"
    titles = f"SELECT item_id, clean_cell(decode_entities({title})) AS title FROM catalogue"
    if duplicate_id := fetch_scalar(
        db, f"SELECT item_id FROM ({titles}) GROUP BY ALL HAVING count(DISTINCT title) > 1"
    ):
        raise UserError(f"{file} gives the item {duplicate_id!r} more than one title")
    db.execute(
        f"INSERT INTO raw_items SELECT item_id, min(title), NULL FROM ({titles}) GROUP BY item_id"
    )
    report.notes += read_attributes(db, file, columns, layout)


def _detect_title_column(db: Database, columns: dict[str, str]) -> str | None:
    """Return the first of `columns` that is named like a title, and whose values mostly differ."""
    for suffix in ("title", "name", "description"):
        for column in (column for column in columns if column.endswith(suffix)):
            if fetch_scalar(
                db,
                f"""SELECT count(DISTINCT value) > count(DISTINCT item_id) / 2
                        AND (avg(length(value)) <= {MAX_MEAN_TITLE_LENGTH} OR ? != 'description')
                    FROM (SELECT item_id, {quote_identifier(column)} AS value FROM catalogue)""",
                suffix,
            ):
                return column
    return None


def _require_matching_ids(
    db: Database, file: InputFile, id_header: str, columns: dict[str, str]
) -> None:
    """Raise UserError if the interactions' ids match `catalogue` better in another way."""
    db.execute("CREATE TABLE event_items AS SELECT DISTINCT item_id FROM raw_interactions")

    def count_matches(column: str) -> int:
        values = f"SELECT {quote_identifier(column)} FROM catalogue"
        return fetch_scalar(db, f"SELECT count(*) FROM event_items WHERE item_id IN ({values})")

    match_count = count_matches("item_id")
    item_count = fetch_scalar(db, "SELECT count(*) FROM event_items")
    if match_count == item_count:
        return
    counts = {header: count_matches(column) for column, header in columns.items()}
    best_header = max(counts, key=counts.__getitem__, default=None)
    if best_header and counts[best_header] > max(match_count, 0.9 * item_count):
        raise UserError(
            f"{file}: of the interactions' {item_count:,} item ids, {match_count:,} are in "
            f"the column {id_header}, and {counts[best_header]:,} are in {best_header}. "
            "Name the item_id with `item_columns`."
        )
    db.execute(r"""CREATE MACRO simplify_id(id) AS
                   regexp_replace(lower(id), '\.0+$|^0+|[-\s]', '', 'g')""")
    for event_id, catalogue_id in db.execute(
        """
        SELECT unknown.item_id, unused.item_id
        FROM (FROM event_items ANTI JOIN catalogue USING (item_id)) AS unknown
        JOIN (SELECT item_id FROM catalogue ANTI JOIN event_items USING (item_id)) AS unused
            ON simplify_id(unknown.item_id) = simplify_id(unused.item_id)
        QUALIFY count(*) OVER () > ? ORDER BY ALL LIMIT 1
    """,
        [item_count // 100],
    ).fetchall():
        raise UserError(
            f"{file} has the item {catalogue_id!r}, and the interactions have {event_id!r}. "
            "Ids are compared as text: write them the same way in both files."
        )


def fill_missing_titles(db: Database, report: ReadReport) -> None:
    """Give each item that has events but no title its id as a title, and drop the other ones."""
    db.execute(r"UPDATE raw_items SET title = NULL WHERE regexp_full_match(title, '[\s\pZ\pC]*')")
    report.dropped["items with neither a title nor an event"] += fetch_scalar(
        db,
        """DELETE FROM raw_items
           WHERE title IS NULL AND item_id NOT IN (SELECT item_id FROM raw_interactions)""",
    )
    untitled_count = fetch_scalar(db, "UPDATE raw_items SET title = item_id WHERE title IS NULL")
    if untitled_count:
        report.notes.append(f"{untitled_count:,} items have no title, so their ids serve as titles")
    example = fetch_scalar(
        db, "SELECT min(item_id) FROM raw_interactions ANTI JOIN raw_items USING (item_id)"
    )
    if example:
        unknown_count = fetch_scalar(
            db,
            """INSERT INTO raw_items (item_id, title) SELECT DISTINCT item_id, item_id
               FROM raw_interactions ANTI JOIN raw_items USING (item_id)""",
        )
        report.notes.append(
            f"{unknown_count:,} items of the interactions, such as {example!r}, are not in the "
            "item file, so their ids serve as titles"
        )


def require_shared_ids(db: Database, table: str, file_name: object) -> None:
    """Raise UserError, naming `file_name`, if no item id of `table` occurs in the interactions."""
    table_id = fetch_scalar(db, f"SELECT min(item_id) FROM {table}")
    shared = f"SELECT 1 FROM raw_interactions SEMI JOIN {table} USING (item_id) LIMIT 1"
    if not table_id or fetch_scalar(db, shared):
        return
    if interaction_id := fetch_scalar(db, "SELECT min(item_id) FROM raw_interactions"):
        raise UserError(
            f"No item id in {file_name} occurs in the interactions: "
            f"it has ids like {table_id!r}, and they have ids like {interaction_id!r}"
        )
