"""The prompts of PIDLR+: the user once, and a branch for each candidate with its reasons."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pidlr.arrays.conversion import to_lists, to_matrix, to_rows
from pidlr.arrays.sparse import rank_within_rows
from pidlr.evidence.formatting import filter_explainable_terms, format_reasons
from pidlr.llm.chat import ChatTokenizer
from pidlr.prompts.template import BranchTemplate

MIN_HINT_VALUE = 0.2  # a term that raises the odds by less than a fifth is not worth its tokens


def get_pair_indices(reasons: pa.Table, instances: pa.Table) -> np.ndarray:
    """Return the candidate of each row of `reasons`, as a flat index over all `instances`."""
    ids = instances["instance"].to_numpy()
    width = len(instances["candidates"][0])
    order = ids.argsort()
    rows = order[np.searchsorted(ids, reasons["instance"].to_numpy(), sorter=order)]
    return rows * width + reasons["side"].to_numpy() - 1


def sum_reason_scores(reasons: pa.Table, instances: pa.Table) -> np.ndarray:
    """Return [instances, candidates]: the sum of each candidate's `reasons`."""
    sums = np.bincount(get_pair_indices(reasons, instances), reasons["value"].to_numpy())
    return sums.reshape(len(instances), -1)


def select_training_candidates(
    scores: np.ndarray, targets: np.ndarray, size: int, hard_count: int
) -> np.ndarray:
    """Return `size` positions: the target, the `hard_count` best negatives, and the first others.

    Candidates are in random order. With hard negatives alone, a model learns that strong hints
    speak against a candidate.
    """
    is_target = np.arange(scores.shape[1]) == targets[:, None]
    ranks = np.where(is_target, -np.inf, -scores).argsort(1).argsort(1)
    return np.sort(np.argsort(ranks > hard_count, 1, kind="stable")[:, :size], 1)


def select_top_candidates(scores: np.ndarray, size: int) -> np.ndarray:
    """Return the positions of the `size` highest `scores`, without regard to the target."""
    return np.sort(np.argsort(-scores, 1, kind="stable")[:, :size], 1)


@dataclass
class BranchRenderer:
    """Renders branches with item `labels`, tuple `phrases` and up to `hints` reasons each."""

    labels: np.ndarray
    phrases: np.ndarray
    template: BranchTemplate
    chat: ChatTokenizer
    hints: int

    def render(self, instances: pa.Table, reasons: pa.Table, shown: np.ndarray) -> pa.Table:
        """Return the `branches` table of `instances`, for the candidates at positions `shown`."""
        candidates = to_matrix(instances["candidates"])
        named = filter_explainable_terms(reasons, MIN_HINT_VALUE)
        pairs = get_pair_indices(named, instances)
        ranks = rank_within_rows(pairs, named["value"].to_numpy())
        hints = np.full((candidates.size, self.hints), None)
        kept = ranks < self.hints
        hints[pairs[kept], ranks[kept]] = format_reasons(
            named.filter(kept), self.labels, self.phrases
        )

        flat_indices = (np.arange(len(shown))[:, None] * candidates.shape[1] + shown).ravel()
        users = [
            self.template.render_user([*self.labels[row]]) for row in to_rows(instances["history"])
        ]
        branches = [
            self.template.render_candidate(title, list(filter(None, phrases)))
            for title, phrases in zip(
                self.labels[candidates.flat[flat_indices]], hints[flat_indices], strict=True
            )
        ]
        user_ids, branch_ids = self.chat.encode_branched_prompts(users, branches)
        lengths = np.reshape(list(map(len, branch_ids)), shown.shape).sum(1)
        is_target = shown == instances["target_position"].to_numpy()[:, None]
        offsets = np.arange(0, shown.size + 1, shown.shape[1])
        return pa.table(
            {
                "instance": instances["instance"],
                "split": instances["split"],
                "prompt": users,
                "branches": pa.ListArray.from_arrays(offsets, branches),
                "prompt_ids": user_ids,
                "branch_ids": pa.ListArray.from_arrays(offsets, pa.array(branch_ids)),
                "target_position": pa.array(is_target.argmax(1), mask=~is_target.any(1)),
                "evidence": to_lists(
                    np.take_along_axis(sum_reason_scores(reasons, instances), shown, 1)
                ),
                "tokens": lengths + list(map(len, user_ids)),
            }
        )
