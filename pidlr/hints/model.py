"""The hint model: collaborators (Eq. 2-3), dual attention (Eq. 4-5), MLP and BPR (Eq. 6-7)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from pidlr.arrays.conversion import build_indicator_matrix
from pidlr.config import HintTraining, Selection
from pidlr.hints.attention import AttentionSelection, HardAttention, apply_straight_through
from pidlr.models.bags import Bags
from pidlr.models.base import Batch, Model, TrainingData

STEPS_BETWEEN_BANK_UPDATES = 10
MATCHING_GAIN = 10  # a mean of small embeddings has too small a norm to be a query


class HintConfig(HintTraining, Selection):
    """The hyperparameters of one task's hint model."""

    candidates: int
    random: bool = False  # the ablation that selects the same number of hints at random


@dataclass
class Collaborators:
    """The N nearest users of each instance in a batch."""

    members: Tensor  # [instances, N], rows of the bank, the nearest first
    similarity: Tensor  # [instances, N]
    gates: Tensor  # [instances, bank]


def get_history_attributes(data: TrainingData, history: Tensor) -> csr_array:
    """Return Gamma_u, [instances, tuples]: the union of the tuples of the items in `history`."""
    return build_indicator_matrix(history.numpy(), data.item_count + 1) @ data.attributes


class HintModel(Model):
    """Learns which collaborators and hints to select, from an MLP that sees only the hints."""

    Config = HintConfig
    bank_users: Tensor

    def __init__(self, settings: HintConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        self.device = torch.device("cpu")  # SciPy builds each batch's attribute sets
        self.validation_candidates = settings.candidates
        width = settings.dimensions
        self.users = nn.Embedding(data.user_count, width)
        self.items = nn.Embedding(data.item_count + 1, width)
        self.tuples = nn.Embedding(data.attributes.shape[1], width)
        nn.init.zeros_(self.users.weight)
        nn.init.normal_(self.items.weight, std=0.1)
        nn.init.normal_(self.tuples.weight, std=0.1)
        self.seeker = nn.Linear(3 * width, width, bias=False)  # W_c, the query projection
        self.found = nn.Linear(3 * width, width, bias=False)  # W'_c, the key projection
        self.user_attention = HardAttention(width, width, settings.alpha_u)
        self.item_attention = HardAttention(3 * width, width, settings.alpha_v)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.mlp = nn.Sequential(
            nn.Linear(2 * width, 4 * width), nn.ReLU(), nn.Linear(4 * width, 1)
        )
        if settings.start == "matching":
            self._initialize_matching()
        self.is_id_column = torch.arange(3 * width) < width
        self.register_buffer("bank_users", data.sample_users(settings.bank_size))
        self.update_bank()

    @torch.no_grad()
    def _initialize_matching(self) -> None:
        """Set the projections of Eq. 3-5 to pass on the attribute block, which ends their input."""
        identity = torch.eye(self.settings.dimensions)
        gains = {self.seeker: 1, self.found: 1}
        for attention in (self.user_attention, self.item_attention):
            gains |= {attention.query: MATCHING_GAIN, attention.key: 1}
            attention.query.bias.zero_()
        for projection, gain in gains.items():
            projection.weight.zero_()[:, -len(identity) :] = gain * identity

    def train(self, mode: bool = True) -> Self:
        """Refresh the bank, and set the training `mode`."""
        self.update_bank()
        return super().train(mode)

    @torch.no_grad()
    def update_bank(self) -> None:
        """Encode the possible collaborators, each from their latest training history."""
        train = self.data.train
        users = self.bank_users.numpy()
        self.bank_history = train.get_window_items(users, train.lengths[users], self.history_length)
        history = self.to_index_tensor(self.bank_history)
        self.bank_attributes = get_history_attributes(self.data, history)
        self.bank = self.encode_users(self.bank_users, history, self.bank_attributes)

    def set_attributes(self, attributes: csr_array) -> None:
        """Replace the graph with `attributes`, [items + 1, tuples]."""
        self.data.attributes = attributes

    def encode_users(self, users: Tensor, history: Tensor, attributes: csr_array) -> Tensor:
        """Return E_u of Eq. 2: the embeddings of `users`, their `history` and its `attributes`."""
        items = functional.embedding_bag(
            history, self.items.weight, mode="mean", padding_idx=self.data.item_count
        )
        return torch.cat([self.users(users), items, Bags(attributes).mean(self.tuples.weight)], 1)

    def encode_batch(self, batch: Batch) -> tuple[Tensor, csr_array]:
        """Return E_u and Gamma_u of each instance in `batch`."""
        attributes = get_history_attributes(self.data, batch.history)
        encodings = self.encode_users(batch.users, batch.history, attributes)
        if self.training:
            # With e_u always present, the model would memorize each user's training items.
            is_dropped = torch.rand(len(encodings), 1) < self.settings.user_dropout
            encodings = encodings.masked_fill(is_dropped & self.is_id_column, 0)
        return encodings, attributes

    def find_collaborators(self, users: Tensor, encodings: Tensor) -> Collaborators:
        """Eq. 3: find the bank rows nearest to `encodings`, other than those of `users`."""
        queries = functional.normalize(self.seeker(encodings))
        similarity = queries @ functional.normalize(self.found(self.bank)).T
        # Below any cosine, and finite, so that a bank of one user still has a softmax.
        similarity = similarity.masked_fill(users[:, None] == self.bank_users, -100)
        top = similarity.topk(min(self.settings.collaborators, len(self.bank) - 1))
        is_selected = torch.zeros_like(similarity).scatter_(1, top.indices, 1)
        gates = apply_straight_through(is_selected, similarity.softmax(1) * top.indices.shape[1])
        return Collaborators(top.indices, top.values, gates)

    def select_hints(
        self, batch: Batch, encodings: Tensor, attributes: csr_array, members: Tensor
    ) -> tuple[AttentionSelection, AttentionSelection]:
        """Select the user's hints (Eq. 4) and each candidate's (Eq. 5).

        `encodings` and `attributes` are those of `encode_batch`, and `members` has the
        collaborators' rows of the bank.
        """
        embeddings = self.tuples.weight
        candidates = batch.candidates
        user_salts = candidate_salts = None
        if self.settings.random:
            user_salts = batch.users * (self.data.item_count + 1) + batch.history[:, -1]
            candidate_salts = (user_salts[:, None] * 31 + candidates).flatten()

        borrowed = build_indicator_matrix(members.numpy(), len(self.bank)) @ self.bank_attributes
        distinct, inverse = candidates.unique(return_inverse=True)
        item_means = Bags(self.data.attributes[distinct.numpy()]).mean(embeddings)
        context = functional.embedding_bag(inverse, item_means, mode="mean")
        queries = self.user_attention.project_queries(context)
        user_pools = Bags(attributes + borrowed)
        user_hints = self.user_attention(queries, user_pools, embeddings, user_salts)

        queries = self.item_attention.project_queries(encodings)
        queries = queries.repeat_interleave(candidates.shape[1], 0)
        item_pools = Bags(self.data.attributes[candidates.flatten().numpy()])
        return user_hints, self.item_attention(queries, item_pools, embeddings, candidate_salts)

    def score(self, batch: Batch) -> Tensor:
        """Eq. 6: score the candidates of `batch` from the mean of each side's hints."""
        encodings, attributes = self.encode_batch(batch)
        collaborators = self.find_collaborators(batch.users, encodings)
        members = collaborators.members
        user_hints, item_hints = self.select_hints(batch, encodings, attributes, members)
        # Zero in the forward pass. Its gradient gives each gate the effect of that collaborator.
        weights = (collaborators.gates - collaborators.gates.detach()) / (1 + members.shape[1])
        borrowed = weights @ self.bank[:, -self.settings.dimensions :]
        # The norm of a mean falls with the number of hints, so both sides are normalized.
        user = self.norm(user_hints.pool_hints(self.tuples.weight) + borrowed)
        items = self.norm(item_hints.pool_hints(self.tuples.weight))
        items = items.unflatten(0, batch.candidates.shape)
        return self.mlp(torch.cat([user[:, None].expand_as(items), items], 2)).squeeze(2)

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Eq. 7: yield each batch's BPR loss, with instances and negatives drawn from `rng`."""
        settings = self.settings
        indices = rng.permutation(self.data.cases)[: settings.cases_per_epoch]
        batch_size = settings.batch_for(len(indices))
        batches = self.drawn(indices, settings.candidates - 1, batch_size, rng)
        for step, batch in enumerate(batches, 1):
            if step % STEPS_BETWEEN_BANK_UPDATES == 0:
                self.update_bank()
            scores = self.score(batch)
            yield -functional.logsigmoid(scores[:, :1] - scores[:, 1:]).mean()
