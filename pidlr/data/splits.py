"""Assign interactions to the train, validation and test splits.

There are two further splits: `context` is history that is never trained on, and `later` is unused.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.arrays.conversion import lengths_to_offsets
from pidlr.config import Protocol
from pidlr.errors import UserError
lazy from pidlr.data.sql import Database, fetch_scalar

KNOWN_SPLITS = ("train", "validation", "context")  # what a history may hold
TIME_SPLIT_QUANTILES = (0.8, 0.9)  # the timestamp quantiles at which validation and test begin
MAX_FEW_SHOT_INTERACTIONS = 11  # per user, when `protocol.cases` is set


def apply_split_protocol(db: Database, protocol: Protocol, path: Path) -> None:
    """Set the `split` of `db`'s table `interactions`, read from `path`, as `protocol` specifies."""
    if protocol.split == "given":
        _assign_targets(db, _build_given_periods(db), other_test_split="test")
    elif protocol.split == "time":
        _assign_targets(db, _build_time_periods(db), other_test_split="later")
    else:
        _assign_targets(db, _build_user_periods(db, path), other_test_split="later")
    if protocol.new_items:
        db.execute(f"""
            UPDATE interactions
            SET split = CASE WHEN NOT is_cold_start THEN if(split = 'test', 'later', split)
                             WHEN split IN ('train', 'validation') THEN 'context' ELSE split END
            FROM (SELECT item, row_number() OVER (ORDER BY seeded_hash('new', item_id))
                      <= {protocol.new_items} * count(*) OVER () AS is_cold_start
                  FROM items) AS sampled
            WHERE interactions.item = sampled.item
        """)
    if protocol.cases:
        db.execute(f"""
            UPDATE interactions SET split = 'context'
            WHERE split IN ('train', 'validation') AND rowid NOT IN (
                SELECT rowid FROM interactions WHERE split IN ('train', 'validation')
                QUALIFY row_number() OVER (PARTITION BY user ORDER BY position DESC)
                    <= {MAX_FEW_SHOT_INTERACTIONS}
                ORDER BY seeded_hash('few', user_id), position DESC LIMIT {protocol.cases})
        """)
    for split in ("train", "validation", "test"):
        if not fetch_scalar(db, "SELECT count(*) FROM interactions WHERE split = ?", split):
            raise UserError(f"protocol: with these settings, there is no {split} instance")


def _build_user_periods(db: Database, path: Path) -> str:
    """Return SQL for the period that holds out the last two baskets of users who have three."""
    if not fetch_scalar(db, "SELECT count(*) FROM interactions WHERE basket >= 2"):
        minimum = "the minimum for a history, a validation target and a test target"
        if fetch_scalar(db, "SELECT count(*) FROM interactions WHERE position >= 2"):
            raise UserError(
                f"{path}: no user has events at three different timestamps, {minimum}. If the "
                "rows are in time order, set the source's `order: rows`. If the timestamps do "
                "not say when an event happened, set its `columns: {timestamp: null}`."
            )
        raise UserError(f"{path}: no user has three different items with titles, {minimum}")
    last_basket = "max(basket) OVER (PARTITION BY user)"
    return f"if({last_basket} < 2, 0, greatest(basket - {last_basket} + 2, 0))"


def _build_time_periods(db: Database) -> str:
    """Return SQL for the period between global timestamp quantiles."""
    if fetch_scalar(db, "SELECT count(*) FROM interactions WHERE timestamp IS NULL"):
        raise UserError("protocol.split: time needs a timestamp for every interaction")
    db.execute(f"""
        CREATE TABLE cutoffs AS
        SELECT quantile_disc(timestamp, {list(TIME_SPLIT_QUANTILES)}) AS times FROM interactions
    """)
    return """(timestamp > (SELECT times[1] FROM cutoffs))::INT
        + (timestamp > (SELECT times[2] FROM cutoffs))::INT"""


def _build_given_periods(db: Database) -> str:
    """Return SQL for the period of the source's own parts.

    Without a validation part, each user's last training basket is used, unless it is the first.
    """
    is_validation = "split = 'validation'"
    if not fetch_scalar(db, f"SELECT count(*) FROM interactions WHERE {is_validation}"):
        last_basket = "max(basket) FILTER (split = 'train') OVER (PARTITION BY user)"
        is_validation = f"basket > 0 AND basket = {last_basket}"
    return f"CASE WHEN split = 'test' THEN 2 WHEN {is_validation} THEN 1 ELSE 0 END"


def _assign_targets(db: Database, period: str, other_test_split: str) -> None:
    """Split by the SQL expression `period`: 0 is training, 1 validation and 2 test.

    A user's target is their first event in a period that has an earlier basket, so no event of the
    target's basket precedes it. The events after the test target get `other_test_split`.
    """
    db.execute(f"""
        CREATE OR REPLACE TABLE interactions AS
        SELECT * EXCLUDE (period, target_position) REPLACE (CASE
            WHEN period = 0 THEN split
            WHEN position = target_position THEN if(period = 1, 'validation', 'test')
            WHEN period = 2 AND position > target_position THEN '{other_test_split}'
            ELSE 'context' END AS split)
        FROM (SELECT *, min(if(basket > 0, position, NULL)) OVER (PARTITION BY user, period)
                  AS target_position
              FROM (SELECT *, {period} AS period FROM interactions))
    """)


def mask_latest_training(interactions: pa.Table, count: int) -> np.ndarray:
    """Return a mask of the `interactions` among each user's last `count` training items.

    A user's first two training items are never included.
    """
    mask = pc.equal(interactions["split"], "train").to_numpy().copy()
    users = interactions["user"].to_numpy()[mask]
    offsets = lengths_to_offsets(np.bincount(users))
    rows = np.arange(len(users))
    mask[mask] = (rows >= offsets[users + 1] - count) & (rows >= offsets[users] + 2)
    return mask


def _replace_split(interactions: pa.Table, mask: np.ndarray, split: str) -> pa.Table:
    splits = pc.if_else(mask, split, interactions["split"])
    return interactions.drop_columns("split").append_column("split", splits)


def hold_out_latest(interactions: pa.Table, count: int) -> pa.Table:
    """Return `interactions` with each user's last `count` training items moved to `context`."""
    return _replace_split(interactions, mask_latest_training(interactions, count), "context")


def train_on_validation(interactions: pa.Table) -> pa.Table:
    """Return `interactions` with the validation targets moved to `train`."""
    is_validation = pc.equal(interactions["split"], "validation").to_numpy()
    return _replace_split(interactions, is_validation, "train")
