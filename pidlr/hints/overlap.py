"""The hint model with `objective: overlap`, whose hints are trained to match in the prompt."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pidlr.arrays.sparse import SparseLookup, replace_values
from pidlr.hints.attention import AttentionSelection
from pidlr.hints.model import HintConfig, HintModel
from pidlr.models.base import Batch, TrainingData

OVERLAP_SCALE = 2  # log-odds for each factor of e in 1 + the number of shared hints


def count_shared_hints(user_hints: AttentionSelection, item_hints: AttentionSelection) -> Tensor:
    """Return [instances, candidates]: how many of `item_hints` are also among `user_hints`.

    The count is exact, and its gradient reaches the scores of both sides.
    """
    users = user_hints.bags
    items = item_hints.bags
    candidate_count = len(items.sizes) // len(users.sizes)
    entry_numbers = SparseLookup(replace_values(users.matrix, np.arange(len(users.members)) + 1))
    instances = (items.rows // candidate_count).numpy()
    user_entries = torch.from_numpy(entry_numbers.get_values(instances, items.members.numpy())) - 1
    (item_entries,) = (user_entries >= 0).nonzero(as_tuple=True)
    user_gates = user_hints.compute_threshold_gates().index_select(0, user_entries[item_entries])
    item_gates = item_hints.compute_threshold_gates().index_select(0, item_entries)
    counts = user_gates.new_zeros(len(items.sizes))
    counts = counts.index_add(0, items.rows[item_entries], user_gates * item_gates)
    return counts.view(-1, candidate_count)


class OverlapHintModel(HintModel):
    """Scores a candidate by the number of hints that it shares with the user.

    The MLP of Eq. 6 can use hints that mean nothing to a reader, since a prompt does not contain
    that MLP. A shared hint is visible in the prompt itself.
    """

    def __init__(self, settings: HintConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        del self.mlp

    def score(self, batch: Batch) -> Tensor:
        """Score the candidates of `batch` by their shared hints, in place of Eq. 6."""
        encodings, attributes = self.encode_batch(batch)
        with torch.no_grad():
            members = self.find_collaborators(batch.users, encodings).members
        counts = count_shared_hints(*self.select_hints(batch, encodings, attributes, members))
        return OVERLAP_SCALE * counts.log1p()

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the losses of Eq. 7, or none if hints are random and so depend on no weight."""
        if not self.settings.random:
            yield from super().losses(rng)
