"""An export in memory: the model and the indexes that no update changes."""

from functools import cached_property
from threading import Lock

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load
from scipy.sparse import csr_array

from pidlr.config.key_settings import load_key_settings
from pidlr.errors import UserError
from pidlr.evidence.formatting import format_attribute_tuples
from pidlr.evidence.model import Evidence
from pidlr.evidence.settings import EvidenceConfig
from pidlr.models.base import TrainingData
from pidlr.serving.arguments import Event
from pidlr.serving.attributes import AttributeIndex
from pidlr.serving.catalogue import Catalogue
from pidlr.serving.export_format import MODEL_FILE, EncoderSettings, Export
from pidlr.serving.histories import Histories
lazy from pidlr.serving.reranker import Reranker  # Transformers takes seconds to import


class LoadedExport:
    """The content of `export`. `backbone` and `text_encoder` override its paths or Hub ids."""

    def __init__(self, export: Export, backbone: str | None, text_encoder: str | None) -> None:
        self.export = export
        manifest = export.manifest
        interactions = export.read_table("interactions")
        items = export.read_table("items")
        triples = export.read_table("triples")
        data = TrainingData.from_all_interactions(
            interactions, items, triples, manifest.history_length
        )
        with torch.random.fork_rng([]):  # initialization must not advance the caller's generator
            self.model = Evidence(load_key_settings(EvidenceConfig, manifest.evidence), data)
        self.model.load_state_dict(load(export.files[MODEL_FILE]))
        self.model.eval().requires_grad_(False)
        self.catalogue = Catalogue(items)
        self.attributes = AttributeIndex(triples, data.attributes)
        self.phrases = format_attribute_tuples(triples)
        user_ids = interactions["user_id"].take(data.train.offsets[:-1]).to_pylist()
        self.histories = Histories(data.train, user_ids, export.read_table("dismissed"))
        self.reranker_settings = manifest.reranker or {"weight": 0}
        if backbone:
            self.reranker_settings = self.reranker_settings | {
                "backbone": backbone,
                "revision": "main",
            }
        self._reranker_lock = Lock()
        self._event_weights = {name.casefold(): w for name, w in manifest.event_weights.items()}
        self.encoder = manifest.text_encoder if self.model.text else None
        if self.encoder and text_encoder:
            self.encoder = EncoderSettings(model=text_encoder, max_tokens=self.encoder.max_tokens)

    @cached_property
    def items_by_user(self) -> csr_array:
        """The binary matrix [users, items] of the exported interactions."""
        return self.model.data.train.to_matrix()

    @cached_property
    def _reranker(self) -> Reranker:
        return Reranker(self.export.files, self.reranker_settings)

    def compute_llm_scores(
        self, instances: pa.Table, reasons: pa.Table, labels: np.ndarray
    ) -> np.ndarray:
        """Return the weighted `Reranker.compute_scores` of `instances`, `reasons` and `labels`."""
        with self._reranker_lock:
            scores = self._reranker.compute_scores(instances, reasons, labels, self.phrases)
        return self.reranker_settings["weight"] * scores

    def require_event_type(self, event: Event) -> None:
        """Raise UserError if `event` has a type that the export has no weight for."""
        weights = self._event_weights
        if event.event_type is not None and event.event_type.casefold() not in weights:
            raise UserError(
                f"The event_type {event.event_type!r} is not in the source's event_weights: "
                f"{', '.join(weights) or 'there are none'}."
            )

    def get_event_weight(self, event: Event) -> float:
        """Return the weight of `event`: 0 if it is ignored, and below 0 if it is a rejection."""
        manifest = self.export.manifest
        weight = 1.0
        if event.event_type is not None:
            weight = self._event_weights.get(event.event_type.casefold(), 0)
        if weight and event.rating is not None and manifest.min_rating is not None:
            return weight if event.rating >= manifest.min_rating else -1
        return weight
