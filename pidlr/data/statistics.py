"""Data set statistics (Table 1)."""

from pidlr.data.dataset import Dataset
from pidlr.data.sql import connect


def compute_statistics(dataset: Dataset) -> dict[str, float]:
    """Return `dataset`'s row of Table 1.

    Entities are the items and their attributes. Degrees follow the paper's definition.
    """
    with connect(events=dataset.interactions, items=dataset.items, graph=dataset.triples) as db:
        counts = db.sql("""
            SELECT users, items, interactions, round(interactions / users / items, 4) AS density,
                items + attributes AS entities, relations, triples,
                round(2 * triples / entities, 3) AS mean_degree,
                round(triples / items, 3) AS mean_item_degree, test_cases
            FROM (SELECT count(DISTINCT user_id) AS users, count(*) AS interactions,
                      count(*) FILTER (split = 'test') AS test_cases FROM events),
                 (SELECT count(*) AS items FROM items),
                 (SELECT count(DISTINCT entity) AS attributes, count(*) AS triples,
                      count(DISTINCT relation) AS relations FROM graph)
        """)
        return counts.to_arrow_table().to_pylist()[0]
