"""Sample instances: a history, a target and candidates, which all models share."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.arrays.conversion import to_lists, to_matrix
from pidlr.arrays.sparse import SparseLookup
from pidlr.config.settings import Settings
from pidlr.data.sequences import Sequences
from pidlr.data.splits import KNOWN_SPLITS, mask_latest_training
from pidlr.errors import UserError
from pidlr.runtime.progress import logger

Split = Literal["train", "validation", "test"]
SPLITS: list[Split] = ["train", "validation", "test"]


class InstanceSettings(Settings):
    """How instances are sampled.

    `limits` has each split's maximum instance count, or None for all. Negatives exclude all of the
    user's items. With `for_tuning` they exclude only the items up to the instance's own split, so
    later targets cannot leak into training or model selection. `popular` negatives are sampled in
    proportion to their training interactions, and `new` negatives among cold-start items. With
    `latest`, training targets come from that many of each user's last training items.
    """

    limits: dict[Split, int | None]
    candidates: int
    for_tuning: bool = False
    negatives: Literal["uniform", "popular", "new"] = "uniform"
    latest: int | None = None
    history_length: int = 10
    seed: int = 0


def build_instances(
    interactions: pa.Table,
    item_count: int,
    settings: InstanceSettings,
    fixed_candidates: pa.Table | None = None,
) -> pa.Table:
    """Return the `instances` table for the splits in `settings.limits`.

    Targets are rows of `interactions`, and negatives are item indices below `item_count`.
    `fixed_candidates`, the data set's table `candidates`, replaces uniformly sampled validation and
    test candidates if its lists have `settings.candidates` items.
    """
    parts = []
    for split in (split for split in SPLITS if split in settings.limits):
        instances = _sample_split(interactions, item_count, split, settings)
        if fixed_candidates and split != "train" and settings.negatives == "uniform":
            instances = _replace_candidates(instances, fixed_candidates, settings.candidates)
        parts.append(instances)
    return pa.concat_tables(parts)


def _replace_candidates(instances: pa.Table, fixed_candidates: pa.Table, count: int) -> pa.Table:
    """Give `instances` the `fixed_candidates` of their cases, if those have `count` items."""
    candidates = to_matrix(fixed_candidates["candidates"])
    if candidates.shape[1] != count:
        return instances
    candidates = candidates[np.searchsorted(fixed_candidates["user"], instances["user"])]
    target_positions = (candidates == instances["target"].to_numpy()[:, None]).argmax(1)
    columns = {name: instances[name] for name in instances.column_names}
    return pa.table(
        columns | {"candidates": to_lists(candidates), "target_position": target_positions}
    )


def _sample_split(
    interactions: pa.Table, item_count: int, split: Split, settings: InstanceSettings
) -> pa.Table:
    """Sample the instances of `split` in seeded order. A lower limit gives a prefix of them."""
    sequences = Sequences.from_interactions(interactions, item_count)
    known = sequences
    if settings.for_tuning:
        visible_splits = SPLITS[: SPLITS.index(split) + 1]
        known = Sequences.from_interactions(interactions, item_count, "context", *visible_splits)
    seed = [settings.seed, SPLITS.index(split)]
    in_split = pc.equal(interactions["split"], split).to_numpy()
    if split == "train" and settings.latest:
        in_split = mask_latest_training(interactions, settings.latest)
    rows = np.random.default_rng(seed).permutation(
        np.flatnonzero(in_split & (sequences.positions > 0))
    )

    negative_count = settings.candidates - 1
    counts = Sequences.from_interactions(interactions, item_count, "train").counts
    weights = {"uniform": np.ones(item_count), "popular": counts.clip(0.5), "new": counts == 0}
    is_sampleable = weights[settings.negatives] > 0
    unseen_counts = is_sampleable.sum() - known.to_matrix() @ is_sampleable
    has_enough_unseen = unseen_counts[sequences.users[rows]] >= negative_count
    if skipped_user_count := len(np.unique(sequences.users[rows[~has_enough_unseen]])):
        message = (
            f"{skipped_user_count} users have fewer than {negative_count} unseen items "
            f"among {is_sampleable.sum()}"
        )
        if not has_enough_unseen.any():
            raise UserError(f"No {split} instance with {negative_count + 1} candidates: {message}")
        logger.warning("%s, and get no %s instance", message, split)
    eligible = rows[has_enough_unseen]
    rows = eligible[: settings.limits[split]]
    if not len(rows):
        raise UserError(f"No {split} instance: no user has four or more different items")

    users = sequences.users[rows]
    # A given split may have several test targets for a user. None is in another's history.
    history_lengths = Sequences.from_interactions(interactions, item_count, *KNOWN_SPLITS).lengths
    positions = np.minimum(sequences.positions[rows], history_lengths[users])
    uniform = np.random.default_rng([*seed, settings.candidates]).random(
        (len(rows), negative_count + settings.candidates)
    )
    if settings.negatives == "uniform":
        ranks = _sample_distinct_ranks(uniform[:, :negative_count], known.count_unseen(users))
        negatives = known.get_unseen_items(users, ranks)
    else:
        # Sample for every eligible row, so that the result does not depend on the limit.
        rng = np.random.default_rng([*seed, 0, negative_count])
        negatives = _sample_weighted_negatives(
            known, sequences.users[eligible], weights[settings.negatives], negative_count, rng
        )[: len(rows)]
    target_first = np.column_stack([sequences.items[rows], negatives])
    order = uniform[:, negative_count:].argsort(1)
    history = sequences.get_window_items(users, positions, settings.history_length)
    return pa.table(
        {
            "instance": rows,
            "split": pa.repeat(split, len(rows)),
            "user": users,
            "position": positions,
            "history": to_lists(history, history < item_count),
            "target": target_first[:, 0],
            "candidates": to_lists(np.take_along_axis(target_first, order, 1)),
            "target_position": order.argmin(1),
        }
    )


def _sample_weighted_negatives(
    known: Sequences, users: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `count` distinct unseen items for each of `users`, in proportion to `weights`."""
    seen = SparseLookup(known.to_matrix())
    negatives = np.empty((len(users), count), int)
    cumulative_weights = np.cumsum(weights)
    for column in range(count):
        rows = np.arange(len(users))
        while len(rows):
            items = np.searchsorted(
                cumulative_weights, cumulative_weights[-1] * rng.random(len(rows)), "right"
            )
            negatives[rows, column] = items
            repeated = (negatives[rows, :column] == items[:, None]).any(1)
            rows = rows[repeated | (seen.get_values(users[rows], items) > 0)]
    return negatives


def _sample_distinct_ranks(uniform: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Sample a subset of `range(size)` for each of `sizes`, by Floyd's algorithm.

    `uniform` [rows, subset size] holds the random numbers, in [0, 1).
    """
    ranks = np.empty(uniform.shape, int)
    for column in range(uniform.shape[1]):
        upper_bound = sizes - uniform.shape[1] + column
        sampled = (uniform[:, column] * (upper_bound + 1)).astype(int)
        ranks[:, column] = np.where(
            (ranks[:, :column] == sampled[:, None]).any(1), upper_bound, sampled
        )
    return ranks
