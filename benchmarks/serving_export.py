"""The export that serving.py measures: generated data, and a model with the default settings."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import save
from synthetic_data import generate_source

from pidlr.artifacts.schemas import get_arrow_schema
from pidlr.config.key_settings import dump_key_settings
from pidlr.data.dataset import DatasetSettings, build_dataset
from pidlr.evidence.model import Evidence
from pidlr.evidence.settings import EvidenceConfig
from pidlr.models.base import TrainingData
from pidlr.models.training import build_model, fit_model
from pidlr.serving.export_format import MANIFEST_FILE, MODEL_FILE, Export

EVENT_COUNT = 1_000_000
USER_COUNT = 20_000
HISTORY_LENGTH = 10
EMBEDDING_SIZE = 384  # of the default text encoder
TITLE_LENGTH = 4


def _generate_titles(item_count: int) -> list[str]:
    """Return `item_count` titles of words with Zipf-distributed frequencies."""
    words = np.random.default_rng(0).zipf(1.2, (item_count, TITLE_LENGTH)) % item_count
    return [" ".join(f"w{word}" for word in row) for row in words]


def _encode_table(table: pa.Table) -> bytes:
    pq.write_table(table, stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


def build_export(directory: Path, item_count: int, **overrides: object) -> None:
    """Write an export of `item_count` items in `directory`, unless it exists.

    Serving time depends on the model's shapes and not on its quality. So it trains for one short
    epoch, on random text embeddings. `overrides` change its settings.
    """
    if (directory / MANIFEST_FILE).exists():
        return
    source = generate_source(directory / "source", EVENT_COUNT, USER_COUNT, item_count)
    paths = {role: Path(source[role]) for role in ("interactions", "items", "triples")}
    dataset = build_dataset(paths, DatasetSettings(format="tables", repeats="first"))
    items = dataset.items.drop_columns("title")
    items = items.append_column("title", pa.array(_generate_titles(len(items))))
    texts = {"items": torch.randn(len(items), EMBEDDING_SIZE, generator=torch.manual_seed(0))}
    data = TrainingData.from_tables(
        dataset.interactions, items, dataset.triples, HISTORY_LENGTH, texts
    )
    data.validation = data.validation[:500]
    settings = EvidenceConfig(max_epochs=1, **overrides)
    model = build_model(Evidence, settings, data, 0)
    losses = model.losses
    model.losses = lambda rng: (loss for _, loss in zip(range(20), losses(rng), strict=False))
    fit_model(model, settings, 0)
    if not model.network:  # it did not help on this data, but serving real data evaluates it
        for weights in model.weights.network.buffers():
            weights.normal_(0, 0.05)
    tables = {"interactions": dataset.interactions, "items": items, "triples": dataset.triples}
    tables["dismissed"] = get_arrow_schema("dismissed").empty_table()
    files = {f"{name}.parquet": _encode_table(table) for name, table in tables.items()}
    files[MODEL_FILE] = save({name: t.contiguous() for name, t in model.state_dict().items()})
    export = Export.from_files(
        files, evidence=dump_key_settings(settings), history_length=HISTORY_LENGTH, reranker=None
    )
    export.write_directory(directory)
