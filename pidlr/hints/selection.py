"""The `collaborators` and `hints` tables, from a trained model and a table of instances."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array

from pidlr.arrays.sparse import rank_within_rows
from pidlr.data.sequences import Sequences
from pidlr.errors import UserError
from pidlr.hints.attention import AttentionSelection
from pidlr.hints.model import HintModel, get_history_attributes
from pidlr.models.bags import Bags
from pidlr.models.base import SCORING_BATCH_SIZE, Batch, Model


class AttributeScorer(Protocol):
    """The method that makes a `Model` usable as `hints.selector`."""

    def __call__(self, batch: Batch, cases: np.ndarray, tuples: np.ndarray) -> np.ndarray:
        """Score each of `tuples` as a hint for the row of `batch` that `cases` gives."""


@torch.no_grad()
def find_collaborators(model: HintModel, sequences: Sequences, instances: pa.Table) -> pa.Table:
    """Eq. 3: find the collaborators of `instances`, whose histories are in `sequences`."""
    tables = []
    for instance_ids, batch in model.eval().iter_instance_batches(sequences, instances):
        encodings, _ = model.encode_batch(batch)
        collaborators = model.find_collaborators(batch.users, encodings)
        count = collaborators.members.shape[1]
        columns = {
            "instance": instance_ids.repeat(count),
            "rank": np.tile(np.arange(count), len(instance_ids)),
            "collaborator": model.bank_users[collaborators.members].flatten().numpy(),
            "similarity": collaborators.similarity.flatten().numpy(),
        }
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


@torch.no_grad()
def select_hints(
    model: HintModel, sequences: Sequences, instances: pa.Table, collaborators: pa.Table
) -> Iterator[pa.Table]:
    """Eq. 4-5: yield the hints of `instances` in batches, given their `collaborators`."""
    bank_rows = np.zeros(model.data.user_count, int)
    bank_rows[model.bank_users] = np.arange(len(model.bank_users))
    all_members = bank_rows[collaborators["collaborator"].to_numpy()].reshape(len(instances), -1)
    batches = model.eval().iter_instance_batches(sequences, instances)
    member_batches = model.to_index_tensor(all_members).split(SCORING_BATCH_SIZE)
    for (instance_ids, batch), members in zip(batches, member_batches, strict=True):
        selections = model.select_hints(batch, *model.encode_batch(batch), members)
        histories = np.concatenate(
            [batch.history.numpy()[:, None], model.bank_history[members.numpy()]], 1
        )
        users = np.column_stack([batch.users.numpy(), model.bank_users[members].numpy()])
        attributes = model.data.attributes
        yield _build_hint_table(instance_ids, batch, *selections, attributes, histories, users)


@torch.no_grad()
def select_scored_hints(
    model: Model, sequences: Sequences, instances: pa.Table, alpha_u: float, alpha_v: float
) -> Iterator[pa.Table]:
    """Yield the hints of `instances` in batches, ranked by `model.score_attributes`.

    The user keeps the fraction `alpha_u` of the history's attributes, and each candidate the
    fraction `alpha_v` of its own. There are no collaborators.
    """
    score_attributes: AttributeScorer | None = getattr(model, "score_attributes", None)
    if score_attributes is None:
        raise UserError(f"hints.selector: {type(model).__name__} has no method score_attributes")
    attributes = model.data.attributes
    for instance_ids, batch in model.eval().iter_instance_batches(sequences, instances):
        user_pools = Bags(get_history_attributes(model.data, batch.history))
        item_pools = Bags(attributes[batch.candidates.flatten().numpy()])
        cases = torch.cat([user_pools.rows, item_pools.rows // batch.candidates.shape[1]])
        tuples = torch.cat([user_pools.members, item_pools.members])
        scores = torch.as_tensor(score_attributes(batch, cases.numpy(), tuples.numpy())).double()
        if scores.shape != tuples.shape or not (scores < torch.inf).all():
            raise UserError(
                f"hints.selector: {type(model).__name__}.score_attributes must return one number "
                "for each tuple, and neither NaN nor +inf"
            )
        user_scores, item_scores = scores.split([len(user_pools.members), len(item_pools.members)])
        yield _build_hint_table(
            instance_ids,
            batch,
            _select_finite_scores(user_pools, user_scores, alpha_u),
            _select_finite_scores(item_pools, item_scores, alpha_v),
            attributes,
            batch.history.numpy()[:, None],
            batch.users.numpy()[:, None],
        )


def _select_finite_scores(pools: Bags, scores: torch.Tensor, alpha: float) -> AttentionSelection:
    """Select the top `alpha` of each row of `pools`, except entries whose score is -inf."""
    selection = AttentionSelection(pools, scores.nan_to_num(), alpha)
    # The scale of `scores` is arbitrary, so a softmax may round all but the highest to zero.
    selection.ranks = torch.from_numpy(rank_within_rows(pools.rows.numpy(), scores.numpy()))
    selection.is_selected = selection.is_selected & scores.isfinite()
    return selection


def _build_hint_table(
    instance_ids: np.ndarray,
    batch: Batch,
    user_hints: AttentionSelection,
    item_hints: AttentionSelection,
    attributes: csr_array,
    histories: np.ndarray,
    users: np.ndarray,
) -> pa.Table:
    """Join both selections. Side 0 is the user, and side i the i-th candidate.

    `users` [instances, 1 + N] has each user and then their collaborators, and `histories`
    [instances, 1 + N, length] the items of each.
    """
    cases, user_columns = _get_selected_entries(user_hints)
    user_side = {"instance": instance_ids[cases], "side": np.zeros_like(cases)} | user_columns
    user_side |= _find_origins(attributes, histories, users, cases, user_columns["tuple"])

    rows, item_columns = _get_selected_entries(item_hints)
    cases, slots = np.divmod(rows, batch.candidates.shape[1])
    item_side = {"instance": instance_ids[cases], "side": slots + 1} | item_columns
    item_side |= {
        "origin": pa.repeat("candidate", len(rows)),
        "origin_item": batch.candidates.numpy()[cases, slots],
        "origin_user": pa.nulls(len(rows), pa.int64()),
    }
    hints = pa.concat_tables([pa.table(user_side), pa.table(item_side)])
    return hints.sort_by([(name, "ascending") for name in ("instance", "side", "rank")])


def _get_selected_entries(
    selection: AttentionSelection,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the row of each hint in `selection`, and its columns of the `hints` table."""
    is_selected = selection.is_selected
    rows = selection.bags.rows[is_selected]
    return rows.numpy(), {
        "rank": selection.ranks[is_selected].numpy(),
        "tuple": selection.bags.members[is_selected].numpy(),
        "score": selection.credibility[is_selected].numpy(),
        "pool": selection.bags.sizes[rows].numpy(),
    }


def _find_origins(
    attributes: csr_array,
    histories: np.ndarray,
    users: np.ndarray,
    cases: np.ndarray,
    tuples: np.ndarray,
) -> dict[str, pa.Array]:
    """Find the latest history item that has each tuple, or else the nearest collaborator's."""
    items = histories[:, :, ::-1].reshape(len(histories), -1)
    has_tuple = attributes[items[cases].ravel(), tuples.repeat(items.shape[1])]
    columns = has_tuple.reshape(len(cases), items.shape[1]).argmax(1) if len(cases) else cases
    owners = columns // histories.shape[2]
    return {
        "origin": pa.array(["history", "collaborator"]).take(np.minimum(owners, 1)),
        "origin_item": items[cases, columns],
        "origin_user": pa.array(users[cases, owners], mask=owners == 0),
    }
