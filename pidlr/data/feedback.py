"""Separate positive events from rejections, by their type, quantity and label."""

import re
from collections.abc import Mapping

from pidlr.data.columns import normalize_column_name
from pidlr.data.read_report import ReadReport
from pidlr.data.sql import Database, fetch_scalar
from pidlr.errors import UserError

MAX_EVENT_TYPES = 100
# The default weight of an event type is that of the first pattern that occurs in its name.
DEFAULT_WEIGHTS = {
    r"return(?!ing)|refund|cancel|dislike|remov|delet|dismiss|reject|chargeback|thumbs?_?down|down_?vote"
    r"|not_?interested|negative|(^|_)(hide|hid|hidden|block|blocked)($|_)"
    r"|(^|_)un_?(like|follow|subscribe|fav|save|star|bookmark)": -1.0,
    r"impression|skip|fail|not?click|(^|_)not?_": 0.0,
    r"purchas|buy|bought|order|transaction|checkout|paid|sale": 3.0,
    r"cart|basket|wish|fav|like|bookmark|save": 2.0,
}


def infer_event_weight(event_type: str) -> float:
    """Return the default weight of `event_type`, which is 1 for an unknown name."""
    name = normalize_column_name(event_type)
    matches = (weight for pattern, weight in DEFAULT_WEIGHTS.items() if re.search(pattern, name))
    return next(matches, 1.0)


def apply_event_weights(
    db: Database, configured: Mapping[str, float], file_name: str, report: ReadReport
) -> None:
    """Set the `weight` of `feedback` from its `event_type`, by `configured` or else by default."""
    type_counts = db.execute("""
        SELECT event_type, count(*) FROM feedback WHERE event_type IS NOT NULL
        GROUP BY ALL ORDER BY count(*) DESC, event_type""").fetchall()
    if not type_counts:
        if configured:
            raise UserError(
                f"`event_weights` is set, but {file_name} has no event type. "
                "Name its column as event_type in `columns`."
            )
        return
    weights = {name.casefold(): weight for name, weight in configured.items()}
    if weights and (unknown := [name for name, _ in type_counts if name.casefold() not in weights]):
        raise UserError(
            f"{file_name} has the event types {unknown}, which `event_weights` lacks. "
            "Give each a weight: 0 ignores a type, and below 0 the item is rejected."
        )
    report.event_weights = {
        name: weights.get(name.casefold(), infer_event_weight(name)) for name, _ in type_counts
    }
    summaries = (
        f"{name!r} {report.event_weights[name]:g} ({count:,} rows)" for name, count in type_counts
    )
    report.notes.append(f"{'' if weights else 'default '}event_weights: {', '.join(summaries)}")
    db.execute(
        """UPDATE feedback SET weight = type_weight
           FROM (SELECT unnest(?) AS name, unnest(?) AS type_weight) WHERE event_type = name""",
        [list(report.event_weights), list(report.event_weights.values())],
    )


def remove_negative_feedback(db: Database, report: ReadReport) -> None:
    """Delete from `feedback` all but its positive events, and fill `raw_rejections`.

    A user rejects an item if no positive event follows one with a negative weight, or if negative
    quantities cancel all positive ones. The user's other events with that item are deleted too.
    """

    def delete_rows(reason: str, condition: str) -> None:
        report.dropped[reason] += fetch_scalar(db, f"DELETE FROM feedback WHERE {condition}")

    delete_rows("events whose label is 0 or negative", "NOT is_positive")
    delete_rows("events whose type has the weight 0", "weight = 0")
    delete_rows("events whose quantity is 0", "quantity = 0 AND weight > 0")
    is_negative = "(weight < 0 OR coalesce(quantity < 0, false))"
    # A view has a quantity in some logs, so only the type with the top weight counts as bought.
    db.execute(f"""
        INSERT INTO raw_rejections
        SELECT user_id, item_id
        FROM (SELECT *, coalesce(timestamp, event_index, 0) AS time,
                  max(weight) OVER (PARTITION BY user_id, item_id) AS top_weight
              FROM feedback SEMI JOIN (FROM feedback WHERE {is_negative}) USING (user_id, item_id))
        GROUP BY user_id, item_id
        HAVING max(time) FILTER ({is_negative})
                >= coalesce(max(time) FILTER (NOT {is_negative}), '-inf')
            AND (bool_or(weight < 0 AND coalesce(quantity >= 0, true))
                OR sum(quantity) FILTER (quantity < 0 OR weight = top_weight) <= 0)
    """)
    delete_rows("events with a negative weight or quantity", is_negative)
    delete_rows(
        "events with an item that the user then rejected",
        """EXISTS (FROM raw_rejections AS rejected
                   WHERE rejected.user_id = feedback.user_id
                       AND rejected.item_id = feedback.item_id)""",
    )
