"""The features that the evidence model computes from histories and candidates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array

from pidlr.arrays.sparse import (
    SparseLookup,
    build_sparse_rows,
    find_row_entries,
    get_row_indices,
    replace_values,
)
from pidlr.evidence.similarities import compute_dense_similarities, compute_sparse_similarities
lazy from pidlr.evidence.model import Evidence

# The weight of a history item relative to the next one: a short-term and a uniform weighting.
RECENCY_DECAYS = (0.7, 1.0)
COLLABORATOR_DECAY = 0.9
COOCCURRENCE_HISTORY_LENGTH = 20  # older items have a negligible weight under RECENCY_DECAYS[0]
COOCCURRENCE_SCALE = 10
# Text is compared with this many of the latest items: the last one, and both weightings.
LATEST_ITEM_COUNT = 20
TEXT_DECAYS = (0.0, *RECENCY_DECAYS)
REPEAT_FEATURE_COUNT = 1 + len(RECENCY_DECAYS)


@dataclass
class AttributeMatches:
    """The attribute tuples that candidates share with their instance's history."""

    pairs: np.ndarray  # instance * candidate count + candidate, ascending
    tuples: np.ndarray
    strengths: np.ndarray  # [matches, decays]
    kept: np.ndarray  # mask of the matches among the candidates' stored attribute entries


@dataclass
class Signals:
    """The linear model's `features` of `candidates`, and the arrays that they are summed from.

    Every array starts with the dimensions [instances, candidates].
    """

    candidates: np.ndarray
    features: dict[str, np.ndarray]  # by group of weights
    matches: AttributeMatches
    window_terms: np.ndarray  # by history item
    ease_links: np.ndarray  # by history item
    votes: np.ndarray  # by collaborator
    embedding_cosines: np.ndarray  # by latest item
    word_cosines: np.ndarray  # by latest item
    network_inputs: np.ndarray | None = None  # cached by `compute_network_inputs`

    def select_candidates(self, columns: np.ndarray, matches: AttributeMatches) -> Signals:
        """Return the signals of each instance's candidates at `columns`, which have `matches`."""
        index = (np.arange(len(columns))[:, None], columns)
        arrays = {name: a[index] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        features = {name: values[index] for name, values in self.features.items()}
        return Signals(**arrays, features=features, matches=matches)


class HistoryFeatures:
    """Cached intermediate results of `model` for a batch of `users` and their `history`.

    `history` is padded on the left with the last item index of `model.graph`. `time_gaps` has the
    same shape, or is None if the times are unknown.
    """

    def __init__(
        self, model: Evidence, users: np.ndarray, history: np.ndarray, time_gaps: np.ndarray | None
    ) -> None:
        self.model = model
        self.graph = model.graph
        self.users = users
        self.padding = len(self.graph.counts) - 1
        width = max((history < self.padding).sum(1).max(), 1)
        self.history = history[:, -width:]
        self.time_gaps = (
            np.full(self.history.shape, np.nan) if time_gaps is None else time_gaps[:, -width:]
        )
        # Items added after training have no statistics.
        self.trained_item_count = model.data.item_count
        self._signals: Signals | None = None

    def _compute_recency_weights(self, decay: float, power: float = 1) -> np.ndarray:
        """Return `decay` ** age for each history item, divided by the row's sum ** `power`."""
        ages = np.arange(self.history.shape[1])[::-1].clip(max=500)  # prevents underflow to 0
        weights = decay**ages * (self.history < self.padding)
        return weights / weights.sum(1, keepdims=True).clip(1) ** power

    def _to_item_matrix(self, weights: np.ndarray) -> csr_array:
        """Scatter the history items' `weights` into a sparse matrix [instances, trained items]."""
        return build_sparse_rows(
            self.history,
            weights * (self.history < self.trained_item_count),
            self.trained_item_count,
        )

    @cached_property
    def states(self) -> torch.Tensor:
        """[instances, dimensions]: the sequence encoder's last states."""
        return self.model.encoder.compute_last_states(
            self.model.item_embeddings, self.history, self.time_gaps
        )

    @cached_property
    def attribute_lifts(self) -> list[csr_array]:
        """For each decay, [instances, tuples]: log(1 + rate in the history / overall rate)."""
        lifts = []
        for decay in RECENCY_DECAYS:
            items = build_sparse_rows(
                self.history, self._compute_recency_weights(decay), self.padding + 1
            )
            rates = items @ self.graph.attributes
            lift = rates.data / self.graph.tuple_rates[rates.indices]
            lifts.append(replace_values(rates, np.log1p(lift)))
        return lifts

    @cached_property
    def _lift_entries(self) -> SparseLookup:
        """The 1-based index of each entry of `attribute_lifts`, which share a sparsity pattern."""
        pattern = self.attribute_lifts[-1]
        return SparseLookup(replace_values(pattern, np.arange(1, pattern.nnz + 1)))

    @cached_property
    def collaborators(self) -> tuple[np.ndarray, np.ndarray]:
        """The bank rows and the weights of each instance's most similar users."""
        weights = self._compute_recency_weights(COLLABORATOR_DECAY, power=0)
        weights += 0.1 * self._compute_recency_weights(1, power=0)
        return self.model.bank.find_nearest(self.users, self._to_item_matrix(weights))

    @cached_property
    def window_weights(self) -> np.ndarray:
        """[instances, length]: the weight of each history item in the window co-occurrence."""
        weights = COOCCURRENCE_SCALE * self._compute_recency_weights(RECENCY_DECAYS[0])
        weights[:, :-COOCCURRENCE_HISTORY_LENGTH] = 0
        return weights

    @cached_property
    def ease_weights(self) -> np.ndarray:
        """[instances, length, decays]: the weight of each history item in the EASE features."""
        return np.stack([self._compute_recency_weights(decay, 0.5) for decay in RECENCY_DECAYS], 2)

    @cached_property
    def latest_items(self) -> np.ndarray:
        """[instances, at most `LATEST_ITEM_COUNT`]: the end of the history."""
        return self.history[:, -LATEST_ITEM_COUNT:]

    @cached_property
    def latest_weights(self) -> np.ndarray:
        """[instances, length, decays]: the weights of `latest_items`, which add up to 1."""
        ages = np.arange(self.latest_items.shape[1])[::-1, None]
        weights = np.power(TEXT_DECAYS, ages) * (self.latest_items < self.padding)[..., None]
        return weights / weights.sum(1, keepdims=True).clip(1)

    def compute_repeat_features(self, candidates: np.ndarray) -> np.ndarray:
        """Return whether, how recently and how often each of `candidates` is in the history."""
        if not self.model.scores_repeats:
            return np.zeros((*candidates.shape, REPEAT_FEATURE_COUNT))
        is_equal = (self.history[:, None] == candidates[..., None]).astype(float)
        weights = np.stack([self._compute_recency_weights(d, 0) for d in RECENCY_DECAYS], 2)
        counts = is_equal @ weights
        return np.concatenate([counts[..., -1:] > 0, np.log1p(counts)], 2)

    def compute_lift(self, rates: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return log(1 + `rates` / the overall interaction rates of `items`)."""
        return np.log1p(rates / self.graph.item_rates[items])

    def _gather_links(
        self, lookup: SparseLookup, weights: np.ndarray, candidates: np.ndarray
    ) -> np.ndarray:
        """Return [instances, candidates, length] links from history items with `weights` > 0."""
        instances, columns = np.nonzero((weights > 0) & (self.history < self.trained_item_count))
        links = np.zeros((*candidates.shape, self.history.shape[1]))
        links[instances, :, columns] = self._get_item_values(
            lookup, self.history[instances, columns, None], candidates[instances]
        )
        return links

    def _get_item_values(
        self, lookup: SparseLookup, rows: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        return lookup.get_values(rows, items) * (items < self.trained_item_count)

    def compute_window_terms(self, candidates: np.ndarray) -> np.ndarray:
        """Return [instances, candidates, length]: history items' terms in `candidates`' rates."""
        links = self._gather_links(self.model.nearby.lookup, self.window_weights, candidates)
        return links * self.window_weights[:, None]

    def compute_ease_links(self, candidates: np.ndarray) -> np.ndarray:
        """Return [instances, candidates, length]: EASE weights from the history to `candidates`."""
        return self._gather_links(self.model.together.lookup, self.ease_weights[..., 1], candidates)

    def compute_collaborator_votes(self, candidates: np.ndarray) -> np.ndarray:
        """Return [instances, candidates, collaborators]: each one's term in `candidates`' rates."""
        members, neighbour_weights = (values[:, None] for values in self.collaborators)
        return neighbour_weights * self._get_item_values(
            self.model.bank.lookup, members, candidates[..., None]
        )

    def match_attributes(self, candidates: np.ndarray) -> AttributeMatches:
        """Find the attribute tuples that `candidates` share with their history."""
        attributes = self.graph.normalized_attributes
        offsets, entries = find_row_entries(attributes, candidates.ravel())
        pairs = np.arange(candidates.size).repeat(np.diff(offsets))
        tuples = attributes.indices[entries]
        entry_numbers = self._lift_entries.get_values(pairs // candidates.shape[1], tuples)
        kept = entry_numbers > 0
        lifts = np.column_stack(
            [matrix.data[entry_numbers[kept] - 1] for matrix in self.attribute_lifts]
        )
        return AttributeMatches(
            pairs[kept],
            tuples[kept],
            lifts * attributes.data[entries[kept], None],
            kept,
        )

    def compute_sequence_scores(self, candidates: np.ndarray) -> np.ndarray:
        """Return the encoder's logits of `candidates`, without bias, minus the mean item's."""
        vectors = self.model.item_embeddings[candidates] - self.model.mean_embedding
        return (vectors @ self.states[..., None])[..., 0].numpy()

    def compute_signals(self, candidates: np.ndarray) -> Signals:
        """Compute the features of `candidates` [instances, candidates].

        Those of the previous call are reused for a subset, such as the top of a shortlist.
        """
        matches = self.match_attributes(candidates)
        if self._signals:
            is_equal = candidates[..., None] == self._signals.candidates[:, None]
            if is_equal.any(2).all():
                return self._signals.select_candidates(is_equal.argmax(2), matches)
        relation_count = self.graph.relation_count
        groups = matches.pairs * relation_count + self.graph.relations[matches.tuples]
        sums = [
            np.bincount(groups, strengths, candidates.size * relation_count)
            for strengths in matches.strengths.T
        ]
        sequence_scores = self.compute_sequence_scores(candidates) + self.model.biases[candidates]
        window_terms = self.compute_window_terms(candidates)
        ease_links = self.compute_ease_links(candidates)
        votes = self.compute_collaborator_votes(candidates)
        embeddings = words = np.zeros((*candidates.shape, self.latest_items.shape[1]))
        if text := self.model.text:
            embeddings = compute_dense_similarities(text.vectors, self.latest_items, candidates)
            words = compute_sparse_similarities(text.words, self.latest_items, candidates)
        features = {
            "sequence": sequence_scores[..., None],
            "attributes": np.stack(sums, 1).reshape(*candidates.shape, -1),
            "nearby": self.compute_lift(window_terms.sum(2), candidates)[..., None],
            "together": ease_links @ self.ease_weights,
            "collaborators": self.compute_lift(votes.sum(2), candidates)[..., None],
            "popularity": self.graph.priors[candidates],
            "embeddings": embeddings @ self.latest_weights,
            "words": words @ self.latest_weights,
            "repeats": self.compute_repeat_features(candidates),
        }
        self._signals = Signals(
            candidates, features, matches, window_terms, ease_links, votes, embeddings, words
        )
        return self._signals

    def compute_linear_scores(self) -> np.ndarray:
        """Return the linear model's scores [instances, items], computed by matrix products."""
        model = self.model
        weights = model.get_weight_arrays()
        states = self.states * weights["sequence"].item()
        prior_weights = states.new_tensor(np.append(weights["sequence"], weights["popularity"]))
        queries = [states, prior_weights.expand(len(states), -1)]
        if text := model.text:
            latest_weights = states.new_tensor(self.latest_weights @ weights["embeddings"])
            queries.append((latest_weights[:, None] @ text.vectors[self.latest_items])[:, 0])
        scores = torch.cat(queries, 1) @ model.item_columns

        pattern = self.attribute_lifts[-1]
        by_relation = weights["attributes"].reshape(-1, len(RECENCY_DECAYS))
        lifts = np.column_stack([matrix.data for matrix in self.attribute_lifts])
        values = np.vecdot(lifts, by_relation[self.graph.relations[pattern.indices]])
        if len(states) == 1:  # one history has few tuples, and only their items are read
            scores.numpy()[0] += values @ self.graph.items_by_tuple[pattern.indices]
        else:
            dense = states.new_zeros(pattern.shape[::-1])
            dense.numpy()[pattern.indices, get_row_indices(pattern)] = values
            scores += self.graph.bags.weighted_sum(
                torch.from_numpy(self.graph.normalized_attributes.data).to(states), dense
            ).T

        def add_scores(matrix: csr_array, values: np.ndarray) -> None:
            indices = get_row_indices(matrix) * scores.shape[1] + matrix.indices
            scores.view(-1).index_add_(0, torch.from_numpy(indices), scores.new_tensor(values))

        history = self._to_item_matrix(self.ease_weights @ weights["together"])
        ease_scores = history @ model.together.matrix
        add_scores(ease_scores, ease_scores.data)
        collaborator_weights = build_sparse_rows(*self.collaborators, len(model.bank.users))
        for name, rates in (
            ("nearby", self._to_item_matrix(self.window_weights) @ model.nearby.matrix),
            ("collaborators", collaborator_weights @ model.bank.items),
        ):
            add_scores(rates, weights[name] * self.compute_lift(rates.data, rates.indices))

        if text:
            word_weights = self.latest_weights @ weights["words"]
            latest = build_sparse_rows(self.latest_items, word_weights, self.padding + 1)
            word_scores = latest @ text.words @ text.items_by_word
            add_scores(word_scores, word_scores.data)
        if model.scores_repeats:
            rows = np.arange(len(scores))[:, None]
            repeats = self.compute_repeat_features(self.history) @ weights["repeats"]
            # An item that occurs several times is still incremented once.
            scores.numpy()[rows, self.history] += repeats
        return scores.numpy()[:, :-1]
