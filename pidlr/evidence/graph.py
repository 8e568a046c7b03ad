"""Item attributes, with the weightings that the evidence model uses."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pidlr.arrays.idf import compute_idf
from pidlr.arrays.sparse import divide_rows, get_row_indices, replace_values
from pidlr.models.bags import Bags
from pidlr.models.base import TrainingData


class AttributeGraph:
    """Weights `attributes` [items + 1, tuples] by the statistics of the training `data`.

    `attributes` may differ from `data.attributes`, and may have more items. `loadings` holds its
    IDF-weighted rows, normalized to unit L2 norm.
    """

    def __init__(self, data: TrainingData, attributes: csr_array) -> None:
        self.attributes = attributes.astype(float)  # [items + 1, tuples]
        relation_names = data.triples["relation"].combine_chunks().dictionary_encode()
        self.relation_count = max(len(relation_names.dictionary), 1)
        self.relations = np.zeros(attributes.shape[1], int)  # the relation index of each tuple
        self.relations[data.triples["tuple"].to_numpy()] = relation_names.indices.to_numpy()

        self.counts = np.zeros(attributes.shape[0], int)
        self.counts[: data.item_count] = data.train.counts
        # The smoothed fraction of all interactions with each item, and with each tuple.
        self.item_rates = (self.counts + 1) / (len(data.train.items) + data.item_count)
        self.tuple_rates = (self.item_rates[: data.item_count] @ data.attributes[:-1]).clip(1e-12)

        frequencies = data.attributes.sum(0)
        idf = compute_idf(frequencies, data.item_count + 1) * (frequencies > 1)
        loadings = replace_values(self.attributes, idf[self.attributes.indices])
        self.loadings = divide_rows(loadings, np.sqrt((loadings * loadings).sum(1)))

    @cached_property
    def _group_keys(self) -> np.ndarray:
        """One key for the (item, relation) of each stored entry of `attributes`."""
        relations = self.relations[self.attributes.indices]
        return get_row_indices(self.attributes) * self.relation_count + relations

    @cached_property
    def normalized_attributes(self) -> csr_array:
        """`attributes`, scaled to unit L2 norm within each item and relation."""
        return replace_values(
            self.attributes, np.bincount(self._group_keys)[self._group_keys] ** -0.5
        )

    @cached_property
    def items_by_tuple(self) -> csr_array:
        """The transpose of `normalized_attributes`."""
        return self.normalized_attributes.T.tocsr()

    @cached_property
    def bags(self) -> Bags:
        """The tuples of each item."""
        return Bags(self.attributes)

    @cached_property
    def priors(self) -> np.ndarray:
        """[items + 1, 1 + relations]: log popularity of the item and of its attributes by relation.

        Each column has mean 0 over the items with training interactions. Cold-start items get the
        mean of the least popular of those, regardless of their attributes.
        """
        values = self.normalized_attributes.data**2 * np.log(
            self.tuple_rates[self.attributes.indices]
        )
        sums = np.bincount(self._group_keys, values, len(self.counts) * self.relation_count)
        priors = np.column_stack([np.log1p(self.counts), sums.reshape(len(self.counts), -1)])
        is_warm = self.counts > 0
        priors[~is_warm] = priors[self.counts == self.counts[is_warm].min()].mean(0)
        return priors - priors[is_warm].mean(0)
