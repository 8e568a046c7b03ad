"""The evidence model's sequence encoder."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from pidlr.arrays.sparse import SparseLookup
from pidlr.data.sequences import Sequences
from pidlr.evidence.settings import EvidenceConfig
from pidlr.evidence.text import ItemText
from pidlr.models.bags import Bags
from pidlr.models.layers import FastDropout, apply_gru
from pidlr.models.padding import compute_left_aligned_columns
from pidlr.models.softmax import MASKED_LOGIT, compute_log_sum_exp

TIME_GAP_BUCKET_COUNT = 32  # unknown, zero, and then one bucket for each factor of e
TIME_GAP_DROPOUT = 0.1  # the fraction of training windows whose time gaps are set to unknown
TARGET_WEIGHTS = torch.tensor([1, 0.3, 0.09])  # loss weights of the next three items
EFFECTIVE_NEGATIVE_COUNT = 50  # the loss estimates a softmax over this many negatives


def bucketize_time_gaps(time_gaps: np.ndarray) -> np.ndarray:
    """Return the logarithmic bucket of each of `time_gaps`. NaN maps to bucket 0."""
    buckets = 1 + (time_gaps > 0) + np.log1p(time_gaps / 4) // 1
    return np.nan_to_num(buckets).clip(max=TIME_GAP_BUCKET_COUNT - 1).astype(int)


def _add_mask(mask: Tensor, logits: Tensor, chunk: slice) -> None:
    logits.add_(mask[chunk])


class SequenceEncoder(nn.Module):
    """A GRU over the latest items. An item's embedding sums its id, attributes and text."""

    def __init__(self, settings: EvidenceConfig, train: Sequences, tuple_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.sequences = train
        width = settings.dimensions
        self.window = min(settings.window, settings.history_length)
        # A cold-start item's id embedding stays zero, so only its attributes represent it.
        is_warm = torch.from_numpy(np.append(train.counts > 0, False))
        self.ids = nn.Parameter(0.02 * torch.randn(len(is_warm), width) * is_warm[:, None])
        self.bias = nn.Parameter(torch.zeros(len(is_warm)))
        self.tuples = nn.Parameter(torch.zeros(tuple_count, width))
        self.pauses = nn.Parameter(torch.zeros(TIME_GAP_BUCKET_COUNT, width))
        self.gru = nn.GRU(width, width, batch_first=True)
        self.dropout = FastDropout(settings.dropout)

    def embed_items(self, items: np.ndarray, loadings: csr_array, text: ItemText | None) -> Tensor:
        """Return the embeddings of `items`, from their rows of tuple `loadings` and of `text`.

        Items added after training have the id embedding of padding, which is zero.
        """
        loadings = loadings[items]
        weights = torch.from_numpy(loadings.data).to(self.tuples)
        ids = functional.embedding(torch.from_numpy(items.clip(max=len(self.ids) - 1)), self.ids)
        embeddings = ids + Bags(loadings).weighted_sum(weights, self.tuples)
        if text:
            return embeddings.addmm(text.vectors[items], text.item_projection)
        return embeddings

    def encode(self, vectors: Tensor, time_gaps: np.ndarray) -> Tensor:
        """Return the GRU's state after each of the item embeddings `vectors`, given `time_gaps`."""
        inputs = self.dropout(vectors)
        if self.settings.pauses:
            buckets = torch.from_numpy(bucketize_time_gaps(time_gaps))
            inputs = inputs + functional.embedding(buckets, self.pauses)
        return self.dropout(apply_gru(self.gru, inputs))

    def compute_last_states(
        self, table: Tensor, history: np.ndarray, time_gaps: np.ndarray
    ) -> Tensor:
        """Return the state [instances, dimensions] after each `history`, or zeros if it is empty.

        `history` indexes the item embeddings `table`, and is padded on the left with its last row.
        `time_gaps` has the shape of `history`.
        """
        lengths = (history < len(table) - 1).sum(1).clip(max=self.window)
        columns = compute_left_aligned_columns(lengths, int(lengths.max(initial=1)))
        items = np.take_along_axis(history, columns, 1)
        states = self.encode(table[items], np.take_along_axis(time_gaps, columns, 1))
        last_states = states[torch.arange(len(lengths)), torch.from_numpy(lengths - 1)]
        return last_states * torch.from_numpy(lengths > 0)[:, None]

    def iter_losses(
        self, loadings: csr_array, text: ItemText | None, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Yield one epoch's sampled softmax losses, against items that the user has not seen.

        `loadings` and `text` describe all items. `rng` draws windows and negatives.
        """
        train = self.sequences
        # Interactions with equal timestamps have no true order, so each epoch shuffles them.
        time_ranks = np.cumsum(train.time_gaps != 0)
        order = np.argsort(time_ranks + rng.random(len(time_ranks)))
        items = np.append(train.items[order], train.item_count)
        seen = SparseLookup(train.to_matrix())
        warm_items = np.flatnonzero(train.counts)
        negative_count = min(self.settings.negatives, len(warm_items))

        for users, begins, ends in self._iter_window_batches(rng):
            length = (ends - begins).max()
            width = length + len(TARGET_WEIGHTS)
            indices = train.get_window_indices(users, begins + width, width)
            negatives = rng.choice(warm_items, negative_count, replace=False)
            # Only the items of this batch are embedded. `*_rows` index that table.
            batch_items, rows = np.unique(np.append(items[indices], negatives), return_inverse=True)
            table = self.embed_items(batch_items, loadings, text)
            bias = self.bias[batch_items]
            window_rows = torch.from_numpy(rows[: indices.size]).view(indices.shape)
            negative_rows = torch.from_numpy(rows[indices.size :])

            drop_time_gaps = rng.random((len(users), 1)) < TIME_GAP_DROPOUT
            time_gaps = np.where(drop_time_gaps, np.nan, train.time_gaps[indices[:, :length]])
            valid = torch.from_numpy(np.arange(length) < (ends - begins)[:, None])
            states = self.encode(functional.embedding(window_rows[:, :length], table), time_gaps)
            states = states.flatten(0, 1).index_select(0, valid.flatten().nonzero()[:, 0])

            is_seen = torch.from_numpy(seen.get_values(users[:, None], negatives) > 0)
            exclusion_mask = (is_seen * MASKED_LOGIT).index_select(0, valid.nonzero()[:, 0])
            log_sums = compute_log_sum_exp(
                states,
                table.index_select(0, negative_rows),
                bias[negative_rows],
                partial(_add_mask, exclusion_mask),
            )
            log_sums = log_sums[:, None] + math.log(EFFECTIVE_NEGATIVE_COUNT / negative_count)

            targets, has_target = (
                values[:, 1:].unfold(1, len(TARGET_WEIGHTS), 1)[valid]
                for values in (window_rows, torch.from_numpy(indices >= 0))
            )
            logits = (functional.embedding(targets, table) * states[:, None]).sum(2) + bias[targets]
            weights = TARGET_WEIGHTS * has_target
            yield (
                (functional.softplus(log_sums - logits) * weights).sum(1) / weights.sum(1)
            ).mean()

    def _iter_window_batches(self, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
        """Yield users, begins and ends of windows, batched by similar length to reduce padding."""
        lengths = self.sequences.lengths
        window = self.window
        starts = np.where(lengths > window, -rng.integers(window, size=len(lengths)), 0)
        windows = self.sequences.split_into_windows(starts, window)
        sizes = windows[2] - windows[1]
        order = np.argsort(np.log(sizes) + rng.random(len(sizes)))
        batch_size = self.settings.batch_for(sizes.sum())
        batches = np.split(
            order, np.flatnonzero(np.diff(np.cumsum(sizes[order]) // batch_size)) + 1
        )
        for index in rng.permutation(len(batches)):
            yield [column[batches[index]] for column in windows]
