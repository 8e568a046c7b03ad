"""What CoLaKG's profiles are written from: an item's subgraph, or a user's training history."""

import pyarrow as pa

from pidlr.data.sql import connect

QUESTIONS = {
    "item": "Describe this item, and say who would like it.\n",
    "user": "Describe the taste of a user who picked these items.\n",
}


def build_profile_facts(
    interactions: pa.Table, items: pa.Table, triples: pa.Table, facts: int, history_length: int
) -> pa.Table:
    """Return the columns `kind`, `index` and `facts`, for each of `items` and then each user.

    An item shows its best `facts` attributes, and the items that share most of those. Relations
    are interleaved, each with its most frequent attribute first. A user shows their latest
    `history_length` training items, each with its best attribute.
    """
    log = interactions.select(["user", "item", "position", "split"])
    with connect(log=log, items=items, triples=triples) as db:
        query = """
            WITH counted AS (
                SELECT *, count(*) OVER (PARTITION BY tuple) AS frequency FROM triples
            ), interleaved AS (
                SELECT *, row_number() OVER (
                    PARTITION BY item, relation ORDER BY frequency DESC, tuple) AS cycle
                FROM counted
            ), shown AS (
                SELECT item, tuple, frequency, relation || ': ' || attribute AS fact, row_number()
                    OVER (PARTITION BY item ORDER BY cycle, frequency DESC, tuple) AS rank
                FROM interleaved QUALIFY rank <= $facts
            ), similar_items AS (
                -- An attribute of many items says little of a pair, and would make too many pairs.
                SELECT a.item, label, sum(ceil(1e6 / a.frequency)) AS similarity
                FROM shown AS a JOIN triples AS b ON a.tuple = b.tuple AND a.item != b.item
                JOIN items ON items.item = b.item
                WHERE a.frequency <= 100 GROUP BY a.item, label
                QUALIFY row_number() OVER (
                    PARTITION BY a.item ORDER BY similarity DESC, label) <= 2
            ), latest AS (
                FROM log WHERE split = 'train'
                QUALIFY row_number() OVER (PARTITION BY user ORDER BY position DESC) <= $length
            )
            SELECT 'item' AS kind, item AS index, concat_ws('. ', label, facts, others) AS facts
            FROM items
            LEFT JOIN (SELECT item, string_agg(fact, '; ' ORDER BY rank) AS facts
                       FROM shown GROUP BY item) USING (item)
            LEFT JOIN (SELECT item, 'Similar: ' || string_agg(label, '; ' ORDER BY label) AS others
                       FROM similar_items GROUP BY item) USING (item)
            UNION ALL
            SELECT 'user', user,
                string_agg(concat_ws(', ', label, fact), '; ' ORDER BY position DESC)
            FROM latest JOIN items USING (item) LEFT JOIN (FROM shown WHERE rank = 1) USING (item)
            RIGHT JOIN (SELECT DISTINCT user FROM log) USING (user)
            GROUP BY user
            ORDER BY kind, index
        """
        return db.sql(query, params={"facts": facts, "length": history_length}).to_arrow_table()
