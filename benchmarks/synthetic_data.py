"""Synthetic data with long-tailed item, user and attribute frequencies."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CLUSTER_COUNT = 50
RELATION_COUNT = 10


def _sample_long_tail(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Sample `size` indices below `count` from a Zipf-like distribution."""
    weights = 1 / (np.arange(count) + count / 200)
    return rng.choice(count, size, p=weights / weights.sum())


def generate_source(
    directory: Path, interaction_count: int, user_count: int, item_count: int
) -> dict[str, str]:
    """Write three CSV files in `directory`, unless they exist, and return their source config.

    They have `interaction_count` events of `user_count` users on `item_count` items, and 20 triples
    per item. Half of a user's items come from the user's cluster, which one attribute identifies.
    """
    files = {name: directory / f"{name}.csv" for name in ("interactions", "items", "triples")}
    source = {"format": "tables"} | {name: str(path.absolute()) for name, path in files.items()}
    if files["triples"].exists():
        return source
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    ids = np.arange(item_count)
    activity = rng.lognormal(0, 0.8, user_count)
    user = rng.choice(user_count, interaction_count, p=activity / activity.sum())
    item = _sample_long_tail(rng, item_count, interaction_count)
    cluster_item = (item - item % CLUSTER_COUNT + user % CLUSTER_COUNT) % item_count
    item = np.where(rng.random(interaction_count) < 0.5, cluster_item, item)
    times = 1_600_000_000 + rng.integers(10**8, size=interaction_count)
    attributes = _sample_long_tail(rng, 2 * item_count, 19 * item_count) + CLUSTER_COUNT
    tables = {
        "interactions": {"user_id": user, "item_id": item, "timestamp": times},
        "items": {"item_id": ids, "title": np.char.add("Item ", ids.astype(str))},
        "triples": {
            "item_id": np.append(ids, ids.repeat(19)),
            "relation": np.char.add(
                "r", np.append(np.zeros_like(ids), 1 + attributes % RELATION_COUNT).astype(str)
            ),
            "attribute": np.append(ids % CLUSTER_COUNT, attributes),
        },
    }
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), files[name])
    return source
