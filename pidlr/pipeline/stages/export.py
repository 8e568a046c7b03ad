"""Assemble the recommender: the refitted model, its data, and the reranker if there is one."""

from typing import Annotated

from pidlr.config import Numerics
from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, SpecModel, StageSpec
from pidlr.pipeline.stages._models import TrainingSpec
from pidlr.pipeline.stages._pretrained import PretrainedSpec
from pidlr.pipeline.stages.dataset import DatasetSpec
from pidlr.pipeline.stages.refit import RefitSpec
from pidlr.pipeline.stages.text_encoder import TextEncoderSpec
lazy from pidlr.serving.export_format import MODEL_FILE, TEMPLATE_FILE, EncoderSettings, Export


class RerankerSettings(SpecModel):
    """The LLM scores the best `depth` items, with at most `hints` reasons for each."""

    hints: int
    depth: int
    numerics: Numerics
    num_layers: Annotated[int | None, OmitFromKeyIf(None)] = None  # None is all


class ExportSpec(StageSpec):
    """The fields from `reranker` on are either all set or all None.

    `text_weights` are those of the sentence encoder, if the model uses one.
    """

    outputs = ("recommender.json",)
    optional_outputs = ("dismissed.parquet",)

    dataset: ArtifactRef
    refit: ArtifactRef
    text_weights: ArtifactRef | None = None
    reranker: Annotated[RerankerSettings | None, OmitFromKeyIf(None)] = None
    adapter: ArtifactRef | None = None
    blend: ArtifactRef | None = None
    tokenizer: ArtifactRef | None = None
    weights: ArtifactRef | None = None
    template: ExternalFile | None = None


def run(spec: ExportSpec, job: Job) -> None:
    """Copy the inputs of `spec` to the output directory of `job`, and write the manifest."""
    tables = ["interactions.parquet", "items.parquet", "triples.parquet"]
    sources = {name: spec.dataset.directory / name for name in tables}
    sources[MODEL_FILE] = spec.refit.directory / MODEL_FILE
    reranker = None
    if spec.reranker and spec.adapter and spec.blend and spec.weights and spec.template:
        sources |= {path.name: path for path in spec.adapter.directory.glob("adapter_*")}
        sources[TEMPLATE_FILE] = spec.template.get_verified_path()
        reranker = spec.reranker.model_dump(mode="json") | {
            "backbone": job.artifacts.get_spec(spec.weights, PretrainedSpec).name_or_path,
            "revision": job.read_json(spec.weights, "location")["commit"],
            "weight": job.read_json(spec.blend, "blend")["weight"],
        }
    if not (dismissed := spec.dataset.directory / "dismissed.parquet").exists():
        job.write_table("dismissed", [])
        dismissed = job.output_directory / dismissed.name
    sources[dismissed.name] = dismissed

    fit = job.artifacts.get_spec(job.artifacts.get_spec(spec.refit, RefitSpec).model, TrainingSpec)
    dataset = job.artifacts.get_spec(spec.dataset, DatasetSpec)
    text_encoder = None
    if spec.text_weights and fit.text_embeddings:
        text_encoder = EncoderSettings(
            model=job.artifacts.get_spec(spec.text_weights, PretrainedSpec).name_or_path,
            revision=job.read_json(spec.text_weights, "location")["commit"],
            max_tokens=job.artifacts.get_spec(fit.text_embeddings, TextEncoderSpec).max_tokens,
        )
    export = Export.from_files(
        {name: path.read_bytes() for name, path in sources.items()},
        evidence=fit.hyperparameters,
        history_length=fit.history_length,
        reranker=reranker,
        text_encoder=text_encoder,
        min_rating=dataset.filters.min_rating,
        event_weights=dataset.layout.event_weights,
    )
    export.write_directory(job.output_directory)
