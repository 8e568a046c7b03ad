"""Turn a reader's events into each user's ordered sequence.

Besides its required columns, a reader may give `raw_interactions` these:

split: the source's own part (train, validation, test or context), for `protocol.split: given`
event_index: the order of events that have no timestamp, or the same one
weight: the positive weight of the event's type
case_id: a case with a history of its own, which becomes a separate `user` with the same `user_id`

It may also create `raw_candidates(case_id, candidates)`, with each case's fixed candidate ids.
"""

import pyarrow as pa

from pidlr.config import Protocol
from pidlr.data.sql import Database, fetch_scalar
from pidlr.errors import UserError

# `repeats: auto` keeps repeats if they are at least this fraction of the distinct events.
MIN_REPEAT_FRACTION = 0.05


def add_optional_columns(db: Database) -> None:
    """Add the optional columns and tables that the reader did not create in `db`."""
    db.execute("""
        ALTER TABLE raw_interactions ADD COLUMN IF NOT EXISTS split VARCHAR;
        ALTER TABLE raw_interactions ADD COLUMN IF NOT EXISTS event_index BIGINT;
        ALTER TABLE raw_interactions ADD COLUMN IF NOT EXISTS case_id BIGINT;
        ALTER TABLE raw_interactions ADD COLUMN IF NOT EXISTS weight DOUBLE;
        ALTER TABLE raw_items ADD COLUMN IF NOT EXISTS text VARCHAR;
        CREATE TABLE IF NOT EXISTS raw_candidates (case_id BIGINT, candidates VARCHAR[]);
    """)


def create_interactions(
    db: Database, user_query: str, repeats: str, protocol: Protocol
) -> tuple[int, int]:
    """Create `interactions` in `db` for the user ids that `user_query` selects.

    `split` is the source's own part if `protocol.split` is `given`, and otherwise `train`. `basket`
    numbers a user's events in order. With `protocol.ties: group`, equal timestamps share a number.

    Returns the numbers of duplicate events that were dropped, and of repeats that were kept as
    `repeats` specifies.
    """
    is_given = protocol.split == "given"
    if is_given and fetch_scalar(db, "SELECT count(*) FROM raw_interactions WHERE split IS NULL"):
        raise UserError(
            "protocol.split: given needs a source with its own train and test parts. "
            "Set protocol.split to user or time."
        )
    if not is_given and fetch_scalar(db, "SELECT count(case_id) FROM raw_interactions"):
        raise UserError(
            f"protocol.split is {protocol.split}, but the source consists of fixed cases, "
            "whose histories overlap. Set protocol.split to given."
        )
    db.execute(f"""
        CREATE TABLE distinct_events AS
        SELECT user_id, case_id, item, item_id, timestamp, event_index,
            {"split" if is_given else "'train'"} AS part,
            CASE part WHEN 'validation' THEN 1 WHEN 'test' THEN 2 ELSE 0 END AS part_index,
            min(rating) AS rating, max(weight) AS weight, count(*) AS row_count
        FROM raw_interactions SEMI JOIN ({user_query}) USING (user_id) JOIN items USING (item_id)
        GROUP BY ALL;

        CREATE TABLE numbered_events AS
        SELECT *, row_number() OVER (
            PARTITION BY user_id, case_id, item ORDER BY part_index, timestamp, event_index
        ) > 1 AS is_repeat
        FROM distinct_events;
        DROP TABLE distinct_events;
    """)
    row_count, event_count, repeat_count = fetch_scalar(
        db,
        """SELECT [coalesce(sum(row_count), 0)::BIGINT, count(*), count(*) FILTER (is_repeat)]
           FROM numbered_events""",
    )
    keeps_repeats = repeats == "keep" or (
        repeats == "auto" and repeat_count >= MIN_REPEAT_FRACTION * event_count
    )
    # One timestamp for the whole log, such as the date of an export, is no timestamp.
    groups_ties = protocol.ties != "shuffle" and fetch_scalar(
        db, "SELECT coalesce(min(timestamp) < max(timestamp), false) FROM numbered_events"
    )
    db.execute(f"""
        CREATE TABLE interactions AS
        SELECT user, user_id, item, item_id,
            row_number() OVER (chronological) - 1 AS position, timestamp, rating, part AS split,
            if({groups_ties} AND timestamp IS NOT NULL,
               dense_rank() OVER (PARTITION BY user ORDER BY part_index, timestamp) - 1,
               position) AS basket,
            case_id, weight
        FROM (SELECT *, dense_rank() OVER (ORDER BY user_id, case_id) - 1 AS user
              FROM numbered_events WHERE {keeps_repeats} OR NOT is_repeat)
        WINDOW chronological AS (
            PARTITION BY user
            ORDER BY part_index, timestamp, event_index, seeded_hash(user_id, item_id));
        DROP TABLE numbered_events;
    """)
    kept_repeat_count = repeat_count if keeps_repeats else 0
    return row_count - event_count + repeat_count - kept_repeat_count, kept_repeat_count


def fetch_fixed_candidates(db: Database) -> pa.Table:
    """Return the source's candidates of each case in `db`, as item indices in its own order."""
    return db.sql("""
        SELECT user, list(items.item ORDER BY index) AS candidates
        FROM (SELECT user, unnest(candidates) AS item_id,
                  generate_subscripts(candidates, 1) AS index
              FROM interactions JOIN raw_candidates USING (case_id)
              WHERE split IN ('validation', 'test'))
        JOIN items USING (item_id) GROUP BY user ORDER BY user
    """).to_arrow_table()
