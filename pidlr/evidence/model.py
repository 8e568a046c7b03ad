"""The `evidence` model: a sequence encoder, interaction statistics and text, combined."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from pidlr.arrays.sparse import SparseLookup
from pidlr.evidence.counts import CollaboratorBank, ItemNeighbours
from pidlr.evidence.encoder import SequenceEncoder
from pidlr.evidence.features import (
    RECENCY_DECAYS,
    REPEAT_FEATURE_COUNT,
    TEXT_DECAYS,
    HistoryFeatures,
    Signals,
)
from pidlr.evidence.fitting import fit_combination
from pidlr.evidence.graph import AttributeGraph
from pidlr.evidence.network import CombinationNetwork
from pidlr.evidence.network_inputs import INPUT_COUNTS, compute_network_inputs
from pidlr.evidence.reasons import compute_attribute_terms
from pidlr.evidence.settings import EvidenceConfig
from pidlr.evidence.text import ItemText
from pidlr.models.base import Batch, Model, TrainingData


class Evidence(Model):
    """Scores a candidate by a weighted sum of its `Signals`, plus a small network over them."""

    Config = EvidenceConfig

    def __init__(self, settings: EvidenceConfig, data: TrainingData) -> None:
        super().__init__(settings, data)
        self.settings = settings
        self.history_length = settings.history_length
        self.device = torch.device("cpu")  # most of its work is sparse, and done by SciPy
        self.graph = AttributeGraph(data, data.attributes)
        self.encoder = SequenceEncoder(settings, data.train, data.attributes.shape[1])
        self.text = None
        if settings.text:
            self.text = ItemText(data, settings.text_dimensions, settings.dimensions)
        self.nearby = ItemNeighbours(data.item_count, settings.neighbours)
        self.together = ItemNeighbours(data.item_count, settings.neighbours)
        self.bank = CollaboratorBank(data, settings)
        self.scores_repeats = settings.repeats and data.has_repeats
        relation_count = self.graph.relation_count
        decay_count = len(RECENCY_DECAYS)
        sizes = {"sequence": 1, "attributes": relation_count * decay_count, "nearby": 1}
        sizes |= {"together": decay_count, "collaborators": 1, "popularity": 1 + relation_count}
        sizes |= dict.fromkeys(["embeddings", "words"], len(TEXT_DECAYS))
        sizes["repeats"] = REPEAT_FEATURE_COUNT
        is_enabled = {"embeddings": settings.text, "words": settings.text}
        is_enabled["repeats"] = settings.repeats
        # Everything that is fitted on the validation instances.
        self.weights = nn.Module()
        for name, size in sizes.items():
            self.weights.register_buffer(name, torch.zeros(size), is_enabled.get(name, True))
        if settings.hidden_units:
            self.weights.network = CombinationNetwork(INPUT_COUNTS, settings.hidden_units)

    @property
    def network(self) -> CombinationNetwork | None:
        """The non-linear term of the score, if there is one."""
        network = getattr(self.weights, "network", None)
        return network if network and network.output.any() else None

    def get_weight_arrays(self) -> dict[str, np.ndarray]:
        """Return writable NumPy views of the linear weights, by group name."""
        return {name: weight.numpy() for name, weight in self.weights.named_buffers(recurse=False)}

    def set_attributes(self, attributes: csr_array) -> None:
        """Score with the matrix `attributes` from now on. Additional rows are cold-start items."""
        self.graph = AttributeGraph(self.data, attributes)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode` and clear the cached embeddings and biases."""
        for name in ("item_embeddings", "mean_embedding", "biases", "item_columns"):
            vars(self).pop(name, None)
        return super().train(mode)

    @cached_property
    def item_embeddings(self) -> Tensor:
        """[items + 1, dimensions]. Items added after training have a zero id embedding."""
        items = np.arange(len(self.graph.counts))
        embeddings = self.encoder.embed_items(items, self.graph.loadings, self.text).detach()
        if self.text:
            self.text.impute_cold_items(embeddings)
        return embeddings

    @cached_property
    def mean_embedding(self) -> Tensor:
        """The mean embedding of the training catalogue's items."""
        return self.item_embeddings[: self.data.item_count].mean(0)

    @cached_property
    def biases(self) -> np.ndarray:
        """The encoder's item biases, centred."""
        bias = self.encoder.bias.detach().numpy()
        items = np.arange(len(self.graph.counts)).clip(max=self.data.item_count)
        return bias[items] - bias.mean()

    @cached_property
    def item_columns(self) -> Tensor:
        """[features, items + 1]: each item's centred embedding, bias, priors and text vector.

        With items as columns, a product with one history is over twice as fast.
        """
        embeddings = self.item_embeddings - self.mean_embedding
        priors = embeddings.new_tensor(np.column_stack([self.biases, self.graph.priors]))
        blocks = [embeddings, priors, *([self.text.vectors] if self.text else [])]
        return torch.cat([block.T for block in blocks])

    @cached_property
    def users_by_item(self) -> csr_array:
        """[items + 1, users]: whether the user chose the item in training."""
        matrix = self.data.train.to_matrix().astype(bool).T.tocsr()
        matrix.resize(self.data.item_count + 1, matrix.shape[1])
        return matrix

    @cached_property
    def user_counts(self) -> np.ndarray:
        """[items + 1]: the number of training users who chose each item."""
        return np.diff(self.users_by_item.indptr)

    @cached_property
    def median_user_count(self) -> float:
        """The median over all items of the number of training users who chose them."""
        return float(np.median(self.user_counts[:-1]))

    def solve(self, validate: Callable[[], float]) -> None:
        """Compute the window co-occurrence and the EASE weights. `validate` is not used."""
        self.nearby.fit_window_cooccurrence(self.data.train)
        self.together.fit_ease(self.data.train, self.settings)

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield one epoch of the sequence encoder's losses, sampled with `rng`."""
        return self.encoder.iter_losses(self.graph.loadings, self.text, rng)

    def finish(self, batches: Iterable[Batch]) -> None:
        """Fit the linear weights, and then the network, on the validation `batches`."""
        fit_combination(self, list(batches))

    def load_validated_state(self, state: dict[str, Tensor]) -> None:
        """Before training on more data, take the combination and text embeddings of `state`."""
        kept = {name: state[name] for name in state if name.startswith(("weights.", "text."))}
        self.load_state_dict(self.state_dict() | kept)
        if self.text:
            nn.init.zeros_(self.text.item_projection)

    def extract_features(self, batch: Batch) -> HistoryFeatures:
        """Return the lazily computed features of the histories of `batch`."""
        return HistoryFeatures(self, batch.users.numpy(), batch.history.numpy(), batch.time_gaps)

    def score(self, batch: Batch) -> Tensor:
        """Return the score of each candidate of `batch`."""
        history_features = self.extract_features(batch)
        candidates = batch.candidates.numpy()
        weights = self.get_weight_arrays()
        if not weights["sequence"].any():  # during early stopping, before `finish`
            return torch.from_numpy(
                history_features.compute_sequence_scores(candidates) + self.biases[candidates]
            )
        return torch.from_numpy(self.score_candidates(history_features, candidates))

    def combine_linearly(self, signals: Signals) -> np.ndarray:
        """Return the weighted sum [instances, candidates] of the features in `signals`."""
        weights = self.get_weight_arrays()
        return np.sum([values @ weights[name] for name, values in signals.features.items()], 0)

    def score_candidates(self, features: HistoryFeatures, candidates: np.ndarray) -> np.ndarray:
        """Return the scores of `candidates` for the histories of `features`."""
        signals = features.compute_signals(candidates)
        scores = self.combine_linearly(signals)
        if network := self.network:
            scores += network(compute_network_inputs(features, signals))
        return scores

    def score_items(self, features: HistoryFeatures, excluded: np.ndarray) -> np.ndarray:
        """Return the scores [instances, items] of all items for the histories of `features`.

        The linear model selects a shortlist outside the mask `excluded`, and only those items
        get their full scores. The other allowed items rank below, in its order.
        """
        scores = features.compute_linear_scores()
        if not self.network:
            return scores
        # Sorted item indices improve the memory locality of the sparse lookups.
        shortlist = np.sort(self.select_shortlist(scores, excluded), 1)
        full_scores = self.score_candidates(features, shortlist)
        scores += (full_scores - np.take_along_axis(scores, shortlist, 1)).min(1, keepdims=True) - 1
        np.put_along_axis(scores, shortlist, full_scores, 1)
        return scores

    def select_shortlist(
        self, scores: np.ndarray, excluded: np.ndarray, count: int = 0
    ) -> np.ndarray:
        """Return the items with the highest `scores`, with those in the mask `excluded` last.

        Their number is the larger of `count` and `settings.shortlist`.
        """
        size = min(max(count, self.settings.shortlist), scores.shape[1])
        return torch.from_numpy(np.where(excluded, -np.inf, scores)).topk(size).indices.numpy()

    def mask_seen_items(self, features: HistoryFeatures) -> np.ndarray:
        """Return a mask [instances, items] of the items that cannot follow `features`' history."""
        mask = np.zeros((len(features.users), features.padding + 1), bool)
        if not self.data.has_repeats:
            np.put_along_axis(mask, features.history, True, 1)
            trained = self.data.train.select_users(features.users, features.padding)
            mask[trained.users, trained.items] = True
        return mask[:, :-1]

    def score_catalogue(self, batch: Batch) -> Tensor:
        """Return the scores of all items for the histories of `batch`."""
        features = self.extract_features(batch)
        return torch.from_numpy(self.score_items(features, self.mask_seen_items(features)))

    def score_attributes(self, batch: Batch, cases: np.ndarray, tuples: np.ndarray) -> np.ndarray:
        """Return the most that each of `tuples` adds to a candidate in row `cases` of `batch`.

        An attribute that adds to no candidate gets -inf, so that it never becomes a hint.
        """
        candidates = batch.candidates.numpy()
        features = self.extract_features(batch)
        pairs, matched, match_terms, embedding_terms = compute_attribute_terms(
            features, candidates, features.match_attributes(candidates)
        )
        shape = (candidates.size, self.graph.attributes.shape[1])
        terms = csr_array((match_terms + embedding_terms, (pairs, matched)), shape=shape)
        all_pairs = cases[:, None] * candidates.shape[1] + np.arange(candidates.shape[1])
        largest = SparseLookup(terms).get_values(all_pairs, tuples[:, None]).max(1)
        return np.where(largest > 0, largest, -np.inf)
