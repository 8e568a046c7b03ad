"""The items' text: whitened sentence embeddings, and TF-IDF vectors of title words."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor, nn
from torch.nn import functional

from pidlr.arrays.idf import compute_idf
from pidlr.arrays.sparse import divide_rows, replace_values
from pidlr.models.base import TrainingData

WHITENING_POWER = 0.25  # 0.5 would give every principal component the same variance
# A word is too common to count if it is in more than this fraction and number of the titles.
MAX_WORD_FRACTION = 0.1
MAX_WORD_COUNT = 50
# A cold-start item borrows from this many warm items, which are sought among the most popular.
NEIGHBOUR_COUNT = 20
MAX_SEARCHED_ITEMS = 20_000
NEIGHBOUR_TEMPERATURE = 0.1
NEIGHBOUR_SHARE = 0.7  # of a cold-start item's embedding


def _split_words(titles: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return the index into `titles` of each word, and the words in lower case."""
    normalized = pc.utf8_lower(pc.utf8_normalize(titles, "NFKC"))
    lists = pc.split_pattern_regex(normalized, r"[^\p{L}\p{M}\p{N}]+")
    is_word = pc.not_equal(lists.flatten(), "")
    return lists.value_parent_indices().filter(is_word).to_numpy(), lists.flatten().filter(is_word)


def _resize_buffers(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Give the tensors of `module` their shapes in `state`, which depend on the text encoder."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        tensor.data = tensor.new_empty(state[prefix + name].shape)


class ItemText(nn.Module):
    """The text of the items of `data`, with up to `dimensions` components for each embedding.

    `vectors` [items + 1, components] has unit rows, and no column without a text encoder. `words`
    [items + 1, vocabulary] has unit or empty rows. The last row of both is padding.
    `item_projection` maps `vectors` to the sequence encoder's `width` dimensions.
    """

    mean: Tensor
    whitening: Tensor
    vectors: Tensor

    def __init__(self, data: TrainingData, dimensions: int, width: int) -> None:
        super().__init__()
        self.titles = data.items["title"].combine_chunks()
        self.counts = data.train.counts
        self.is_described = np.zeros(data.item_count + 1, bool)  # whether an item has free text
        if "text" in data.items.column_names:
            self.is_described[:-1] = data.items["text"].is_valid()
        embeddings = data.texts.get("items", torch.zeros(data.item_count, 0)).double()
        centred = embeddings - embeddings.mean(0)
        variances, components = torch.linalg.eigh(centred.T @ centred / len(centred))
        kept = variances.argsort(descending=True)[: min(dimensions, data.item_count - 1)]
        # The floor keeps components without variance, as among equal titles, from being amplified.
        floor = 1e-4 * variances.sum() / max(len(variances), 1) + 1e-12
        whitening = components[:, kept] / variances[kept].clamp(min=floor) ** WHITENING_POWER
        self.register_buffer("mean", embeddings.mean(0).float())
        self.register_buffer("whitening", whitening.float().contiguous())
        self.register_buffer(
            "vectors", functional.pad(self.project_embeddings(embeddings), (0, 0, 0, 1))
        )
        self.item_projection = nn.Parameter(torch.zeros(len(kept), width))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    @property
    def has_embeddings(self) -> bool:
        """Whether the model was trained with a text encoder."""
        return self.vectors.shape[1] > 0

    def project_embeddings(self, embeddings: Tensor) -> Tensor:
        """Map the text encoder's `embeddings` [texts, hidden size] to rows like `vectors`'."""
        return functional.normalize((embeddings.to(self.mean) - self.mean) @ self.whitening)

    def compute_query_cosines(self, embeddings: Tensor) -> Tensor:
        """Return [queries, items]: the cosines of the encoder's `embeddings` with all items'.

        Whitening is undone. It would amplify the directions in which a query differs from the
        whole catalogue, which say nothing about any one item.
        """
        scales = 1 / self.whitening.norm(dim=0)
        queries = functional.normalize(self.project_embeddings(embeddings) * scales)
        return queries @ functional.normalize(self.vectors[:-1] * scales).T

    @cached_property
    def _vocabulary(self) -> tuple[pa.Array, np.ndarray]:
        """The words of the training catalogue's titles, and their IDF, which is 0 if common."""
        rows, words = _split_words(self.titles)
        encoded = words.dictionary_encode()
        pairs = np.unique(encoded.indices.to_numpy().astype(int) * len(self.titles) + rows)
        frequencies = np.bincount(pairs // len(self.titles))
        is_rare = frequencies <= max(MAX_WORD_FRACTION * len(self.titles), MAX_WORD_COUNT)
        return encoded.dictionary, compute_idf(frequencies, len(self.titles) + 1) * is_rare

    def weigh_words(self, titles: pa.Array) -> csr_array:
        """Return the rows of `words` for `titles`. A word outside the vocabulary is ignored."""
        vocabulary, idf = self._vocabulary
        rows, words = _split_words(titles)
        columns = pc.index_in(words, vocabulary)
        entries = (rows[columns.is_valid().to_numpy(False)], columns.drop_null().to_numpy())
        counts = csr_array((np.ones(len(entries[0])), entries), (len(titles), len(idf) + 1))
        weights = replace_values(counts, idf[counts.indices])
        weights.eliminate_zeros()
        return divide_rows(weights, np.sqrt((weights * weights).sum(1)))

    @cached_property
    def words(self) -> csr_array:
        """[items + 1, vocabulary]: the TF-IDF vector of each title."""
        return self.weigh_words(pa.concat_arrays([self.titles, pa.array([""], self.titles.type)]))

    @cached_property
    def items_by_word(self) -> csr_array:
        """The transpose of `words`."""
        return self.words.T.tocsr()

    def _find_warm_neighbours(self, items: Tensor, vectors: Tensor) -> tuple[Tensor, ...]:
        """Return `items`, the warm items nearest to their `vectors`, and those items' weights."""
        warm_count = min(np.count_nonzero(self.counts), MAX_SEARCHED_ITEMS)
        warm_items = torch.from_numpy(np.argsort(-self.counts, kind="stable")[:warm_count])
        warm_vectors = self.vectors[warm_items]
        nearest = [
            (chunk @ warm_vectors.T).topk(min(NEIGHBOUR_COUNT, warm_count))
            for chunk in vectors.split(1024)
        ]
        cosines, indices = map(torch.cat, zip(*nearest, strict=True))
        weights = (cosines / NEIGHBOUR_TEMPERATURE).softmax(1)
        return items, warm_items[indices], weights

    @cached_property
    def warm_neighbours(self) -> tuple[Tensor, ...]:
        """The result of `_find_warm_neighbours` for the cold-start items."""
        cold_items = torch.from_numpy(np.flatnonzero(self.counts == 0))
        return self._find_warm_neighbours(cold_items, self.vectors[cold_items])

    def impute_cold_items(self, embeddings: Tensor) -> None:
        """Mix the rows of warm items with similar text into the cold-start rows of `embeddings`."""
        if self.has_embeddings:
            items, neighbours, weights = self.warm_neighbours
            means = functional.embedding_bag(
                neighbours, embeddings, mode="sum", per_sample_weights=weights.to(embeddings)
            )
            embeddings[items] = embeddings[items].lerp(means, NEIGHBOUR_SHARE)

    def with_items(self, titles: list[str], embeddings: Tensor | None) -> Self:
        """Return a copy with more items, which have these `titles` and encoder `embeddings`.

        With None for `embeddings`, the items are similar to others only by their titles' words.
        """
        words = vstack([self.words[:-1], self.weigh_words(pa.array([*titles, ""]))], "csr")
        vectors = functional.pad(self.vectors, (0, 0, 0, len(titles)))
        neighbours = self.warm_neighbours if self.has_embeddings else ()
        if embeddings is not None:
            items = torch.arange(len(titles)) + len(self.vectors) - 1
            vectors[items] = self.project_embeddings(embeddings)
            added = self._find_warm_neighbours(items, vectors[items])
            neighbours = tuple(map(torch.cat, zip(neighbours, added, strict=True)))
        extended = copy(self)
        extended.warm_neighbours = neighbours
        extended.is_described = np.pad(self.is_described, (0, len(titles)))
        vars(extended).pop("items_by_word", None)
        vars(extended).update(words=words, _buffers=self._buffers | {"vectors": vectors})
        return extended
