"""Where a target ranks in the whole catalogue."""

import numpy as np
lazy from scipy.sparse import csr_array

from pidlr.data.sequences import Sequences

CUTOFF = 10


def build_excluded_matrix(
    sequences: Sequences, target_indices: np.ndarray, history_lengths: np.ndarray | None
) -> csr_array:
    """Return the [targets, items] matrix of the items that do not compete with each target.

    `target_indices` point into `sequences.items`. A row holds the target, and its user's first
    `history_lengths` items, or all of them if that is None. Where users return to items, a seen
    item can be recommended, so a row holds only the target.
    """
    rows = np.arange(len(target_indices))
    items = sequences.items[target_indices]
    if not sequences.has_repeats:
        seen = sequences.select_users(sequences.users[target_indices], sequences.item_count)
        lengths = seen.lengths if history_lengths is None else history_lengths
        is_excluded = seen.positions < lengths[seen.users]
        rows = np.append(rows, seen.users[is_excluded])
        items = np.append(items, seen.items[is_excluded])
    shape = (len(target_indices), sequences.item_count)
    return csr_array((np.ones(len(rows), bool), (rows, items)), shape=shape)


def compute_catalogue_ranks(
    scores: np.ndarray, targets: np.ndarray, seen: csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Count the items, other than those `seen`, whose `scores` exceed or equal the `targets`'."""
    target_scores = scores[np.arange(len(scores)), targets, None]
    is_unseen = seen.toarray() == 0
    return ((scores > target_scores) & is_unseen).sum(1), (
        (scores == target_scores) & is_unseen
    ).sum(1)


def compute_ranking_gains(above: np.ndarray, tied: np.ndarray) -> dict[str, np.ndarray]:
    """Return each target's HR@10, NDCG@10 and MRR, from the counts of items `above` and `tied`.

    Among tied items, the target is equally likely to have each rank.
    """
    ranks = np.arange(1, (above + tied).max() + 2)
    top = ranks <= CUTOFF
    metrics = {}
    for name, gains in {
        "hr_10": top,
        "ndcg_10": top / np.log2(ranks + 1),
        "mrr": 1 / ranks,
    }.items():
        sums = np.append(0, np.cumsum(gains))
        metrics[name] = (sums[above + tied + 1] - sums[above]) / (tied + 1)
    return metrics


def compute_ranking_metrics(above: np.ndarray, tied: np.ndarray) -> dict[str, float]:
    """Return the mean of each metric of `compute_ranking_gains(above, tied)`."""
    return {name: float(gains.mean()) for name, gains in compute_ranking_gains(above, tied).items()}
