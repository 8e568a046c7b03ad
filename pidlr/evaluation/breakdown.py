"""The hit ratio by the target's position and popularity, and by the history's length."""

from typing import Any

import pyarrow as pa

from pidlr.data.sql import connect
from pidlr.evaluation.metrics import compute_wilson_interval

COLUMNS = ["dataset", "task", "model", "by", "low", "high", "n", "hit_ratio", "ci_low", "ci_high"]
GROUP_COUNT = 5


def assign_groups(instances: pa.Table, interactions: pa.Table) -> pa.Table:
    """Return the group of each of `instances` in each breakdown, as its range of values.

    Popularity is the target's count of training `interactions`, and history all earlier items.
    Both are cut into quintiles, as far as equal values allow.
    """
    with connect(instances=instances, log=interactions) as db:
        return db.sql(f"""
            WITH counts AS (
                SELECT item AS target, count(*) AS count
                FROM log WHERE split = 'train' GROUP BY item
            ), features AS (
                UNPIVOT (SELECT instance, target_position + 1 AS position, position AS history,
                             coalesce(count, 0) AS popularity
                         FROM instances LEFT JOIN counts USING (target))
                ON position, popularity, history INTO NAME "by" VALUE value
            ), grouped AS (
                SELECT *, if("by" = 'position', value, least({GROUP_COUNT - 1}, floor(
                    {GROUP_COUNT} * percent_rank() OVER (PARTITION BY "by" ORDER BY value))
                )) AS bucket
                FROM features
            )
            SELECT instance, "by", min(value) OVER same AS low, max(value) OVER same AS high
            FROM grouped WINDOW same AS (PARTITION BY "by", bucket)
        """).to_arrow_table()


def compute_breakdown(hits: pa.Table, groups: pa.Table) -> list[dict[str, Any]]:
    """Return the hit ratio and its interval in each of `groups`, from each instance's `hits`."""
    keys = ["by", "low", "high"]
    sums = groups.join(hits, "instance", join_type="inner").group_by(keys)
    sums = sums.aggregate([("hit", "sum"), ("hit", "count")])
    return [
        row | {"n": row["hit_count"]} | compute_wilson_interval(row["hit_sum"], row["hit_count"])
        for row in sums.sort_by([(key, "ascending") for key in keys]).to_pylist()
    ]
