"""Build a data set's interactions, items and triples from a source's files."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from pidlr.config import Filters, Protocol, TableLayout
from pidlr.data.interactions import (
    add_optional_columns,
    create_interactions,
    fetch_fixed_candidates,
)
from pidlr.data.limits import MAX_ITEMS, SHRINK_ADVICE
from pidlr.data.read_report import format_dropped_counts
from pidlr.data.readers import read_source
from pidlr.data.sources import get_main_paths
from pidlr.data.splits import apply_split_protocol
from pidlr.data.sql import Database, connect, fetch_scalar
from pidlr.errors import UserError


class DatasetSettings(Filters, TableLayout):
    """A source's format, layout and filters, with the sampling seed and the split protocol."""

    format: str
    seed: int = 0
    protocol: Protocol = Protocol()


@dataclass
class Dataset:
    """The tables of a data set, with a report of what was parsed and dropped."""

    interactions: pa.Table
    items: pa.Table
    triples: pa.Table
    dropped: dict[str, int]  # row counts, by the reason for dropping them
    notes: list[str] = field(default_factory=list)  # how the files were parsed
    dismissed: pa.Table | None = None  # items that a user rejected or rated below `min_rating`
    candidates: pa.Table | None = None  # the source's fixed candidates of its targets

    def format_report(self) -> list[str]:
        """Return the parsing notes, then one line for each non-zero count of dropped rows."""
        return self.notes + format_dropped_counts(self.dropped)


def build_dataset(files: dict[str, Path], settings: DatasetSettings) -> Dataset:
    """Read, filter, sample, index and split a source, as `settings` specifies.

    `files` maps each role to its path, as `get_source_files` returns them. Raises UserError for
    malformed input, or if a split would be empty.
    """
    interactions_path, items_path = get_main_paths(files, settings.format)
    with connect() as db:
        report = read_source(db, files, settings.format, settings)
        notes = report.notes
        add_optional_columns(db)
        # md5, because DuckDB's own hash may change between releases.
        db.execute(f"""
            CREATE MACRO seeded_hash(salt, id) AS
                md5_number(concat_ws(chr(31), {settings.seed}, salt, id));
            CREATE MACRO normalize_whitespace(text) AS
                trim(regexp_replace(text, '[\\s\\pZ\\pC]+', ' ', 'g'));
        """)
        dropped = dict(+report.dropped) | _apply_filters(db, settings, interactions_path)
        item_count = round(
            fetch_scalar(db, "SELECT count(*) FROM raw_items") * settings.sample.items
        )
        if item_count > MAX_ITEMS:
            raise UserError(
                f"{items_path} has {item_count:,} items, and pidlr "
                f"takes at most {MAX_ITEMS:,}. {SHRINK_ADVICE}."
            )
        _create_items(db, settings.sample.items)
        user_query = _build_sample_query("raw_interactions", "user_id", settings.sample.users)
        dropped["repeated interactions"], repeat_count = create_interactions(
            db, user_query, settings.repeats, settings.protocol
        )
        if repeat_count:
            notes.append(
                f"kept {repeat_count:,} repeated interactions, so seen items can be recommended"
            )
        _apply_graph_protocol(db, settings.protocol.graph)
        dropped["triples whose unnamed entity only one item has"] = _create_triples(db)
        apply_split_protocol(db, settings.protocol, interactions_path)
        if not fetch_scalar(db, "SELECT count(text) FROM items"):
            db.execute("ALTER TABLE items DROP COLUMN text")
        if not fetch_scalar(db, "SELECT min(weight) < max(weight) FROM interactions"):
            db.execute("ALTER TABLE interactions DROP COLUMN weight")
        return Dataset(
            db.sql("""SELECT * EXCLUDE (basket, case_id) FROM interactions
                      ORDER BY user, position""").to_arrow_table(),
            db.sql("FROM items ORDER BY item").to_arrow_table(),
            db.sql("FROM triples ORDER BY item, tuple").to_arrow_table(),
            dropped,
            notes,
            db.sql("""SELECT DISTINCT user_id, item FROM dismissed JOIN items USING (item_id)
                      ORDER BY ALL""").to_arrow_table(),
            fetch_fixed_candidates(db),
        )


def _apply_filters(db: Database, filters: Filters, interactions_path: Path) -> dict[str, int]:
    """Apply `min_rating` and `k_core`, and return the dropped row counts by reason.

    An interaction without a rating passes `min_rating`.
    """
    if filters.min_rating is not None and not fetch_scalar(
        db, "SELECT count(rating) FROM raw_interactions"
    ):
        raise UserError(f"min_rating is set, but {interactions_path} has no rating")
    below_threshold = "FROM raw_interactions WHERE rating < ?"
    db.execute(f"CREATE TABLE dismissed AS {below_threshold}", [filters.min_rating])
    db.execute("INSERT INTO dismissed BY NAME FROM raw_rejections")
    dropped = {}
    if filters.min_rating is not None:
        dropped["interactions below min_rating"] = fetch_scalar(
            db, f"DELETE {below_threshold}", filters.min_rating
        )
    if filters.k_core:
        delete_sparse = """
            DELETE FROM raw_interactions
            WHERE user_id IN (SELECT user_id FROM raw_interactions
                              GROUP BY ALL HAVING count(DISTINCT item_id) < $1)
               OR item_id IN (SELECT item_id FROM raw_interactions
                              GROUP BY ALL HAVING count(DISTINCT user_id) < $1)
        """
        total_deleted = 0
        while deleted_count := fetch_scalar(db, delete_sparse, filters.k_core):
            total_deleted += deleted_count
        dropped["interactions outside the k-core"] = total_deleted
        dropped["items outside the k-core"] = fetch_scalar(
            db, "DELETE FROM raw_items WHERE item_id NOT IN (SELECT item_id FROM raw_interactions)"
        )
    if any(dropped.values()) and not fetch_scalar(db, "SELECT count(*) FROM raw_interactions"):
        raise UserError(
            f"{interactions_path}: min_rating and k_core leave no interaction. Lower them."
        )
    return dropped


def _build_sample_query(table: str, column: str, fraction: float) -> str:
    """Return a query for a seeded `fraction` of the distinct values of `table`'s `column`."""
    return f"""
        SELECT {column} FROM (SELECT DISTINCT {column} FROM {table})
        QUALIFY row_number() OVER (ORDER BY seeded_hash('{column}', {column}))
            <= round({fraction} * count(*) OVER ())
    """


def _create_items(db: Database, fraction: float) -> None:
    """Create `items` from a `fraction` of `raw_items`, with case-insensitively unique labels."""
    # Move a trailing article to the front: the comma in "Relic, The" reads as a list separator.
    db.execute(r"""
        CREATE MACRO format_label(title) AS regexp_replace(
            normalize_whitespace(title),
            '^([^(]+), (The|An?|Les?|La|Il|El|Das|Der|Die)( \(.*)?$', '\2 \1\3')
    """)
    db.execute(f"""
        CREATE TABLE items AS
        SELECT row_number() OVER (ORDER BY item_id) - 1 AS item, item_id, title,
            format_label(title) AS label, nullif(normalize_whitespace(text), '') AS text
        FROM raw_items
        SEMI JOIN ({_build_sample_query("raw_items", "item_id", fraction)}) USING (item_id)
    """)
    # A second iteration is needed only when "Intro #2" is itself a title.
    while fetch_scalar(
        db,
        """UPDATE items SET label = label || ' #' || occurrence
           FROM (SELECT item, row_number() OVER (
                     PARTITION BY lower(label)
                     ORDER BY label != format_label(title), item) AS occurrence
                 FROM items) AS duplicates
           WHERE items.item = duplicates.item AND occurrence > 1""",
    ):
        pass


def _apply_graph_protocol(db: Database, graph: str) -> None:
    """Delete or permute `raw_triples` if `graph` is `none` or `scrambled`."""
    if graph == "none":
        db.execute("DELETE FROM raw_triples")
    elif graph == "scrambled":  # permute the attribute sets among the items
        db.execute("""
            CREATE OR REPLACE TABLE raw_triples AS
            SELECT raw_triples.* REPLACE (permuted_id AS item_id)
            FROM raw_triples JOIN items USING (item_id) JOIN (
                SELECT item_id AS permuted_id,
                    row_number() OVER (ORDER BY seeded_hash('graph', item_id)) - 1 AS item
                FROM items) USING (item)
        """)


def _create_triples(db: Database) -> int:
    """Create `triples`, and return the number dropped because their entity has no name.

    An unnamed entity that several items share is described by one of them: the item with the fewest
    unnamed entities in that relation, then the one with the most in all relations. Interactions are
    not used, so a description cannot leak a target.
    """
    db.execute("""
        CREATE TABLE edges AS
        SELECT DISTINCT item, item_id, label, normalize_whitespace(relation) AS relation, entity,
            nullif(normalize_whitespace(name), '') AS name
        FROM raw_triples JOIN items USING (item_id);

        CREATE TABLE descriptions AS
        WITH unnamed AS (
            SELECT *, count(*) OVER (PARTITION BY item, relation) AS sibling_count,
                count(*) OVER (PARTITION BY item) AS degree
            FROM edges WHERE name IS NULL
        ), shared AS (
            SELECT relation, entity,
                first(label ORDER BY sibling_count, degree DESC, item) AS example,
                count(*) AS item_count
            FROM unnamed GROUP BY relation, entity HAVING item_count > 1
        ), numbered AS (
            SELECT *, row_number() OVER (
                PARTITION BY relation, example ORDER BY item_count DESC, entity) AS occurrence
            FROM shared
        )
        SELECT relation, entity,
            'same as ' || example || if(occurrence > 1, ' (' || occurrence || ')', '')
                AS description
        FROM numbered;

        CREATE TABLE named AS
        SELECT item, item_id, relation, coalesce(name, description) AS attribute,
            if(name IS NULL, 'id ' || entity, 'name ' || name) AS entity_key
        FROM edges LEFT JOIN descriptions USING (relation, entity);

        CREATE TABLE triples AS
        SELECT item, item_id, dense_rank() OVER (ORDER BY relation, attribute) - 1 AS tuple,
            relation, attribute, dense_rank() OVER (ORDER BY entity_key) - 1 AS entity
        FROM (SELECT DISTINCT * FROM named WHERE attribute IS NOT NULL);
    """)
    return fetch_scalar(db, "SELECT count(*) FROM named WHERE attribute IS NULL")
