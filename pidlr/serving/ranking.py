"""Rank the catalogue for a batch of histories."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch

from pidlr.arrays.conversion import to_lists
from pidlr.data.sequences import Sequences
from pidlr.errors import UserError
from pidlr.evidence.features import HistoryFeatures
from pidlr.evidence.reasons import explain_popularity_scores, explain_scores
from pidlr.serving.cold_start import add_to_text_terms, compute_borrowed_scores
from pidlr.serving.histories import History, stack_histories
from pidlr.serving.results import build_recommendation_table
from pidlr.serving.similarity import select_diverse
from pidlr.serving.snapshot import Snapshot

MAX_RERANK_DEPTH = 200
DIVERSITY_POOL_FACTOR = 10  # a diverse list is selected from this many times as many items
MIN_POOL_SIZE = 100  # of a diverse list, and of the matches of a query


@torch.inference_mode()
def rank_items(
    snapshot: Snapshot,
    histories: Sequence[History],
    excluded: np.ndarray,
    top: int,
    rerank: bool,
    diversity: float = 0,
    query_scores: np.ndarray | None = None,
) -> pa.Table:
    """Return the `top` items of `snapshot` outside the mask `excluded` for each of `histories`.

    `rerank` allows the LLM. `query_scores` [items] count in the order, but not in the result's
    scores. These, `diversity` and an empty history need a batch of one. The result's `instance`
    column is the index into `histories`.
    """
    model = snapshot.model
    sequences = stack_histories(histories, snapshot.item_count)
    instances = np.arange(len(histories))
    has_history = len(sequences.items) > 0
    settings = snapshot.base.reranker_settings
    use_reranker = rerank and has_history and bool(settings["weight"])
    if use_reranker and top > MAX_RERANK_DEPTH:
        raise UserError(f"With a reranker, top must be at most {MAX_RERANK_DEPTH}, but is {top}.")
    top = min(top, snapshot.item_count)
    depth = max(top, settings["depth"]) if use_reranker else top

    is_allowed = np.tile(~excluded, (len(histories), 1))
    if not snapshot.histories.has_repeats:
        is_allowed[sequences.users, sequences.items] = False
    for row, history in enumerate(histories):
        is_allowed[row, history.rejected] = False
    pool_size = max(DIVERSITY_POOL_FACTOR * depth, MIN_POOL_SIZE) if diversity else depth
    if query_scores is not None:  # the history only orders the best matches
        pool_size = max(pool_size, MIN_POOL_SIZE)
        best_matches = np.argsort(np.where(is_allowed[0], -query_scores, np.inf), kind="stable")
        is_allowed[0, best_matches[pool_size:]] = False
    allowed_count = int(np.count_nonzero(is_allowed, 1).max())

    if has_history:
        (batch,) = model.iter_batches(
            sequences, instances, sequences.lengths, instances[:, None], len(instances)
        )
        users = np.array([history.user for history in histories])
        features = HistoryFeatures(model, users, batch.history.numpy(), batch.time_gaps)
        scores, borrowed = _score_shortlist(features, is_allowed, pool_size)
    else:
        popularities = np.log1p(model.graph.counts[None, :-1]) * (query_scores is None)
        scores = popularities.copy()
    if query_scores is not None:
        scores += query_scores
    scores[~is_allowed] = -np.inf
    is_diverse = diversity > 0 and allowed_count > 0
    count = pool_size if is_diverse else depth
    pool = torch.from_numpy(scores).topk(min(count, allowed_count or 1), sorted=False).indices
    # Sorted item indices improve the memory locality of the sparse lookups that follow.
    items = np.sort(pool.numpy(), 1)
    if is_diverse:
        items = items[:, select_diverse(snapshot, items[0], scores[0, items[0]], diversity, depth)]

    if has_history:
        terms = explain_scores(features, items, instances)
        terms = add_to_text_terms(terms, np.take_along_axis(borrowed, items, 1))
    else:
        terms = explain_popularity_scores(model, items, np.take_along_axis(popularities, items, 1))
    llm_scores = np.zeros(items.shape)
    if use_reranker:
        llm_instances = _build_llm_instances(sequences, items, model.data.history_length)
        labels = snapshot.catalogue.labels
        llm_scores = snapshot.base.compute_llm_scores(llm_instances, terms, labels)
    table = build_recommendation_table(
        items, terms, llm_scores, snapshot.catalogue, snapshot.base.phrases
    )

    is_returned = np.take_along_axis(is_allowed, items, 1)
    final_scores = np.where(is_returned, table["score"].to_numpy().reshape(items.shape), -np.inf)
    if query_scores is not None:
        final_scores += query_scores[items]
    if not is_diverse:
        order = np.argsort(-final_scores, 1, kind="stable")[:, :top]
    elif use_reranker:
        order = select_diverse(snapshot, items[0], final_scores[0], diversity, top)[None]
    else:
        order = np.arange(items.shape[1])[None]
    rows, ranks = np.nonzero(np.take_along_axis(is_returned, order, 1))
    table = table.take(rows * items.shape[1] + order[rows, ranks])
    return table.add_column(0, "rank", [ranks + 1]).append_column("instance", [rows])


def _score_shortlist(
    features: HistoryFeatures, is_allowed: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of at least the `count` best items in the mask `is_allowed`, else -inf.

    The second array is the share of each score that an added item borrows.
    """
    model = features.model
    scores = features.compute_linear_scores()
    borrowed = compute_borrowed_scores(model, scores)
    shortlist = np.sort(model.select_shortlist(scores + borrowed, ~is_allowed, count), 1)
    scores.fill(-np.inf)
    np.put_along_axis(scores, shortlist, model.score_candidates(features, shortlist), 1)
    return scores + borrowed, borrowed


def _build_llm_instances(sequences: Sequences, items: np.ndarray, history_length: int) -> pa.Table:
    """Return an `instances` table of the candidates `items`, after each of `sequences`."""
    indices = np.arange(len(items))
    history = sequences.get_window_items(indices, sequences.lengths, history_length)
    return pa.table(
        {
            "instance": indices,
            "split": pa.repeat("test", len(indices)),
            "history": to_lists(history, history < sequences.item_count),
            "candidates": to_lists(items),
            "target_position": np.zeros_like(indices),  # required, but unused in scoring
        }
    )
