"""KGCL (Yang et al., 2022): contrastive learning on graph views guided by the knowledge graph."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from pidlr.config.settings import Dropout
from pidlr.models.base import TrainingData, embedding
from pidlr.models.graphs import InteractionGraph, Triples, build_bags
from pidlr.models.propagation import GraphConfig, GraphModel

MIN_STABILITY = 0.3  # p_tau: the least stable item still keeps some edges


class KgclConfig(GraphConfig):
    """`fact_dropout` and `edge_dropout` are each view's dropout of triples and interactions."""

    layers: PositiveInt = 3
    fact_dropout: Dropout = 0.5
    edge_dropout: Dropout = 0.1
    contrast_weight: NonNegativeFloat = 0.02
    temperature: PositiveFloat = 0.2
    contrast_nodes: PositiveInt = 512


class Kgcl(GraphModel):
    """LightGCN on knowledge-aware item embeddings, with BPR, InfoNCE and TransE losses."""

    Config = KgclConfig

    def __init__(self, settings: KgclConfig, data: TrainingData) -> None:
        triples = Triples.from_training_data(data)
        dim = settings.dimensions
        super().__init__(settings, data, triples.entity_count)
        self.settings = settings
        self.graph = InteractionGraph(data, self.device)
        self.counts = [data.user_count, data.item_count, triples.entity_count]
        shape = (data.item_count, triples.entity_count)
        self.triples = build_bags(triples.items, triples.entities, shape, self.device)
        self.triple_relations = self.to_index_tensor(triples.relations)
        self.relations = embedding(triples.relation_count, dim, std=0.1)
        self.attend = nn.Linear(dim, 2 * dim, bias=False)

    def aggregate_entities(self, kept: Tensor | None = None) -> Tensor:
        """Return the user embeddings, then the item embeddings plus their weighted entities.

        The attention logits are LeakyReLU(r W [e; i]). The mask `kept` selects the triples.
        """
        users, items, entities = self.nodes.weight.split(self.counts)
        entity_queries, item_queries = self.attend(self.relations.weight).chunk(2, 1)
        triples = self.triples
        relation_count = len(item_queries)
        scores = functional.leaky_relu(
            (entities @ entity_queries.T)
            .flatten()
            .index_select(0, triples.members * relation_count + self.triple_relations)
            + (items @ item_queries.T)
            .flatten()
            .index_select(0, triples.rows * relation_count + self.triple_relations)
        )
        kept = torch.ones_like(scores, dtype=torch.bool) if kept is None else kept
        weights = triples.softmax(scores.masked_fill(~kept, -1e4)) * kept
        return torch.cat([users, items + triples.weighted_sum(weights, entities)])

    def propagate(self) -> Tensor:
        """Return the LightGCN embeddings on the complete graphs."""
        return self.graph.propagate_lightgcn(self.aggregate_entities(), self.settings.layers)

    @torch.no_grad()
    def compute_keep_rates(self, first: Tensor, second: Tensor) -> np.ndarray:
        """Return the probability of keeping each training interaction in a view.

        It is higher for items whose embeddings agree under the triple masks `first` and `second`.
        """
        agreement = torch.cosine_similarity(
            self.aggregate_entities(first), self.aggregate_entities(second)
        )
        weights = agreement[self.data.user_count :].exp().cpu().numpy()[self.data.train.items]
        stability = ((weights - weights.min()) / (np.ptp(weights) + 1e-9)).clip(MIN_STABILITY)
        return (1 - self.settings.edge_dropout) * stability / stability.mean()

    def compute_info_nce_loss(self, first: Tensor, second: Tensor, nodes: Tensor) -> Tensor:
        """Return the InfoNCE loss of `nodes` between the views' embeddings `first` and `second`."""
        first, second = (
            functional.normalize(view.index_select(0, nodes)) for view in (first, second)
        )
        logits = first @ second.T / self.settings.temperature
        return functional.cross_entropy(logits, torch.arange(len(nodes), device=self.device))

    def compute_transe_loss(self, indices: Tensor) -> Tensor:
        """Return the TransE loss of the triples at `indices`, against random tails."""
        _, items, entities = self.nodes.weight.split(self.counts)
        translated = items.index_select(0, self.triples.rows[indices]) + self.relations(
            self.triple_relations[indices]
        )
        positive, negative = (
            (translated - entities.index_select(0, tails)).square().sum(1)
            for tails in (self.triples.members[indices], torch.randint_like(indices, len(entities)))
        )
        return functional.softplus(positive - negative).mean()

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield TransE losses over the triples, then BPR plus InfoNCE losses, using `rng`."""
        settings = self.settings
        triple_count = len(self.triple_relations)
        if triple_count:
            yield from map(
                self.compute_transe_loss,
                self.to_index_tensor(rng.permutation(triple_count)).split(self.batch_size),
            )
        masks = torch.rand(2, triple_count, device=self.device) >= settings.fact_dropout
        keep_rates = self.compute_keep_rates(*masks)
        graphs = [
            InteractionGraph(self.data, self.device, rng.random(len(keep_rates)) < keep_rates)
            for _ in masks
        ]
        for triplet in self.sample_triplets(rng):
            first, second = (
                graph.propagate_lightgcn(self.aggregate_entities(mask), settings.layers)
                for graph, mask in zip(graphs, masks, strict=True)
            )
            users, items = triplet[:2, : settings.contrast_nodes]
            contrastive_loss = sum(
                self.compute_info_nce_loss(first, second, nodes.unique())
                for nodes in (users, items)
            )
            yield self.compute_bpr_loss(triplet) + settings.contrast_weight * contrastive_loss
