"""Sparse graphs for message passing. They contain training interactions only.

Nodes are numbered users first, then items, then entities.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pidlr.arrays.conversion import lengths_to_offsets
from pidlr.models.bags import Bags
from pidlr.models.base import TrainingData


def build_bags(
    rows: np.ndarray, members: np.ndarray, shape: tuple[int, int], device: torch.device
) -> Bags:
    """Build `Bags` of `shape` on `device` from the edges (`rows`, `members`), keeping their order.

    `rows` must be sorted.
    """
    offsets = lengths_to_offsets(np.bincount(rows, minlength=shape[0]))
    return Bags(csr_array((np.ones(len(rows), np.float32), members, offsets), shape=shape), device)


class InteractionGraph:
    """The undirected user-item graph of the training interactions that `kept` selects."""

    def __init__(
        self, data: TrainingData, device: torch.device, kept: np.ndarray | slice = slice(None)
    ) -> None:
        users = data.train.users[kept]
        items = data.user_count + data.train.items[kept]
        node_count = data.user_count + data.item_count
        endpoints = (np.r_[users, items], np.r_[items, users])
        self.edges = Bags(
            csr_array((np.ones(len(endpoints[0])), endpoints), shape=(node_count, node_count)),
            device,
        )
        degrees = self.edges.sizes
        self.weights = (degrees[self.edges.rows] * degrees[self.edges.members]).rsqrt()

    def propagate_lightgcn(self, vectors: Tensor, layers: int) -> Tensor:
        """Return the mean of `vectors` after 0 to `layers` multiplications by D^-1/2 A D^-1/2."""
        total = vectors
        weights = self.weights.to(vectors.dtype)
        for _ in range(layers):
            vectors = self.edges.weighted_sum(weights, vectors)
            total = total + vectors
        return total / (layers + 1)


@dataclass
class Triples:
    """The knowledge graph's triples, sorted by item, with dense relation and entity indices."""

    items: np.ndarray
    relations: np.ndarray
    entities: np.ndarray
    relation_count: int
    entity_count: int

    @classmethod
    def from_training_data(cls, data: TrainingData) -> Self:
        """Index the triples of `data`, omitting entities that only one item has."""
        triples = data.triples
        item_counts = triples.group_by("entity").aggregate([("item", "count_distinct")])
        shared_entities = item_counts.filter(pc.field("item_count_distinct") > 1)["entity"]
        triples = triples.filter(pc.is_in(triples["entity"], shared_entities.combine_chunks()))
        relations, entities = (
            pc.rank(triples[column], tiebreaker="dense").to_numpy().astype(int) - 1
            for column in ("relation", "entity")
        )
        counts = (int(indices.max(initial=-1)) + 1 for indices in (relations, entities))
        return cls(triples["item"].to_numpy().astype(int), relations, entities, *counts)


class RelationalGraph:
    """Interactions and triples as one graph. Relation 0 is "interacts"; each has a reverse.

    Edges are sorted by head and relation, so that a relation's matrix is applied once per (head,
    relation) pair instead of once per edge.
    """

    def __init__(self, data: TrainingData, device: torch.device) -> None:
        knowledge_graph = Triples.from_training_data(data)
        train = data.train.distinct
        item_offset = data.user_count
        self.counts = [data.user_count, data.item_count, knowledge_graph.entity_count]
        self.relation_count = 2 * (knowledge_graph.relation_count + 1)
        sources = np.r_[train.users, item_offset + knowledge_graph.items]
        targets = item_offset + np.r_[train.items, data.item_count + knowledge_graph.entities]
        forward_relations = 2 * np.r_[np.zeros_like(train.items), knowledge_graph.relations + 1]
        edges = np.stack(
            [
                np.r_[sources, targets],
                np.r_[forward_relations, forward_relations + 1],
                np.r_[targets, sources],
            ]
        )
        self.edges = edges[:, np.lexsort(edges[::-1])]

        heads, relations, tails = self.edges
        node_count = sum(self.counts)
        pairs, pair_of_edge = np.unique(
            heads * self.relation_count + relations, return_inverse=True
        )
        self.by_head = build_bags(heads, tails, (node_count, node_count), device)
        self.by_pair = build_bags(pair_of_edge, tails, (len(pairs), node_count), device)
        self.pair_heads, self.pair_relations = (
            torch.from_numpy(indices).to(device)
            for indices in np.divmod(pairs, self.relation_count)
        )


def transform_by_relation(vectors: Tensor, relations: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each row of `vectors` by the element of `matrices` that `relations` gives it."""
    order = relations.argsort(stable=True)
    counts = relations.bincount(minlength=len(matrices)).tolist()
    groups = zip(vectors.index_select(0, order).split(counts), matrices, strict=True)
    products = torch.cat([group @ matrix for group, matrix in groups])
    return torch.empty_like(products).index_copy(0, order, products)
