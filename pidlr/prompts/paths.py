"""GLRec's meta-paths from a user to their candidates, in words."""

import pyarrow as pa

from pidlr.data.sql import connect


def find_paths(
    instances: pa.Table, interactions: pa.Table, items: pa.Table, triples: pa.Table, count: int
) -> pa.Table:
    """Return up to `count` paths for each of `instances`, with no history item or attribute twice.

    A path goes from an item of the history to a candidate, through an attribute of both (the
    rarer the better) or through other users (the higher the cosine the better). The user's own
    edges are taken out of every count, so nothing marks a training target.
    """
    train = interactions.select(["user", "item", "split"])
    with connect(instances=instances, log=train, items=items, triples=triples) as db:
        db.execute("""
            CREATE TABLE train AS SELECT user, item FROM log WHERE split = 'train';
            CREATE TABLE item_counts AS
            SELECT item, count(*) AS user_count FROM train GROUP BY item;
            CREATE VIEW endpoints AS
            SELECT instance, origin_item, candidate, o.own AS own_origin, c.own AS own_candidate
            FROM (SELECT instance, item AS origin_item, (train.user IS NOT NULL)::INT AS own
                  FROM (SELECT instance, user, unnest(history) AS item FROM instances)
                  LEFT JOIN train USING (user, item)) AS o
            JOIN (SELECT instance, item AS candidate, (train.user IS NOT NULL)::INT AS own
                  FROM (SELECT instance, user, unnest(candidates) AS item FROM instances)
                  LEFT JOIN train USING (user, item)) AS c USING (instance);
            CREATE TABLE pairs AS SELECT DISTINCT origin_item, candidate FROM endpoints;

            CREATE TABLE attribute_paths AS
            SELECT origin_item, candidate,
                first(a.tuple ORDER BY item_frequency, a.tuple) AS tuple,
                1 / min(item_frequency) AS score
            FROM pairs
            JOIN (SELECT item, tuple, count(*) OVER (PARTITION BY tuple) AS item_frequency
                  FROM triples) AS a ON a.item = origin_item
            JOIN triples AS b ON b.item = candidate AND b.tuple = a.tuple
            GROUP BY origin_item, candidate;

            CREATE TABLE user_paths AS
            SELECT origin_item, candidate, count(*) AS users
            FROM pairs JOIN train AS a ON a.item = origin_item
            JOIN train AS b ON b.item = candidate AND b.user = a.user
            GROUP BY origin_item, candidate;

            CREATE VIEW paths AS
            SELECT instance, origin_item, tuple, candidate, score
            FROM endpoints JOIN attribute_paths USING (origin_item, candidate)
            UNION ALL
            SELECT instance, origin_item, NULL, candidate, (users - own_origin * own_candidate)
                / sqrt((o.user_count - own_origin) * (c.user_count - own_candidate))
            FROM endpoints JOIN user_paths USING (origin_item, candidate)
            JOIN item_counts AS o ON o.item = origin_item
            JOIN item_counts AS c ON c.item = candidate
            WHERE users > own_origin * own_candidate;
        """)
        # The two kinds of path are interleaved, each with its best path first.
        query = """
            WITH best_per_origin AS (
                FROM paths QUALIFY 1 = row_number() OVER (
                    PARTITION BY instance, origin_item, tuple IS NULL
                    ORDER BY score DESC, candidate)
            ), best_per_attribute AS (
                FROM best_per_origin QUALIFY tuple IS NULL OR 1 = row_number() OVER (
                    PARTITION BY instance, tuple ORDER BY origin_item)
            ), interleaved AS (
                SELECT *, (tuple IS NOT NULL)::INT + 2 * row_number() OVER (
                    PARTITION BY instance, tuple IS NULL ORDER BY score DESC, origin_item)
                    AS priority
                FROM best_per_attribute
            ), disjoint_paths AS (
                FROM interleaved
                QUALIFY priority = min(priority) OVER (PARTITION BY instance, origin_item)
            )
            SELECT instance,
                row_number() OVER (PARTITION BY instance ORDER BY priority) - 1 AS rank,
                origin_item, tuple, candidate,
                if(tuple IS NULL, 'users who picked ' || o.label || ' picked ',
                   o.label || ' has ' || relation || ': ' || attribute || ' and ')
                || c.label || if(tuple IS NULL, ' too', ' does too') AS text
            FROM disjoint_paths
            JOIN items AS o ON o.item = origin_item JOIN items AS c ON c.item = candidate
            LEFT JOIN (SELECT DISTINCT tuple, relation, attribute FROM triples) USING (tuple)
            QUALIFY rank < $count ORDER BY instance, rank
        """
        return db.sql(query, params={"count": count}).to_arrow_table()
