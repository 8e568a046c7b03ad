"""Training and loading the model of a `fit` or `hint_model` artifact."""

from dataclasses import asdict
from typing import Annotated

from pydantic import Field
lazy import pyarrow as pa
lazy from safetensors.torch import load_file, load_model, save_model

from pidlr.config.key_settings import JsonObject, OmitFromKeyIf, load_key_settings
from pidlr.config.settings import Settings
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile
from pidlr.pipeline.stages._edge_limit import EdgeLimitedSpec
from pidlr.runtime.files import atomic_write
lazy from pidlr.data.splits import hold_out_latest
lazy from pidlr.models.base import Model, TrainingData
lazy from pidlr.models.loading import load_model_class
lazy from pidlr.models.training import build_model, fit_model
lazy from pidlr.runtime.progress import logger


class TrainingSpec(EdgeLimitedSpec):
    """Everything that determines a trained `Model`."""

    outputs = ("model.safetensors", "training.json")

    text_embeddings: Annotated[ArtifactRef | None, Field(serialization_alias="texts")] = None
    code: ExternalFile | None = None  # the file of a custom model
    source: str  # `module:Class`, or `:Class` for a class in `code`
    # Validated by the class's own `Config`, which cannot be imported without torch.
    hyperparameters: Annotated[JsonObject, Field(serialization_alias="model")]
    history_length: int
    seed: int
    # How many of each user's latest training items are hidden from the model.
    held_out: Annotated[int, OmitFromKeyIf(0)] = 0

    def assign_splits(self, interactions: pa.Table) -> pa.Table:
        """Return the data set's `interactions` with the splits that the model is trained on."""
        return hold_out_latest(interactions, self.held_out)


def build_untrained_model(spec: TrainingSpec, job: Job) -> tuple[Model, Settings]:
    """Return the freshly initialized model of `spec` and its settings. `job` reads the data."""
    columns = ["user", "item", "position", "timestamp", "split"]
    embeddings = spec.text_embeddings
    data = TrainingData.from_tables(
        spec.assign_splits(job.read_table(spec.dataset, "interactions", columns)),
        job.read_table(spec.dataset, "items"),
        job.read_table(spec.dataset, "triples"),
        spec.history_length,
        load_file(embeddings.directory / "vectors.safetensors") if embeddings else None,
    )
    source = f"{spec.code.get_verified_path()}{spec.source}" if spec.code else spec.source
    model_class = load_model_class(source)
    settings = load_key_settings(model_class.Config, spec.hyperparameters)
    return build_model(model_class, settings, data, spec.seed), settings


def write_model(job: Job, model: Model) -> None:
    """Write the weights of `model` as the output of `job`."""
    with atomic_write(job.output_directory / "model.safetensors") as temporary_path:
        save_model(model, str(temporary_path))


def train_and_write_model(spec: TrainingSpec, job: Job) -> None:
    """Train the model of `spec`, and write its weights and summary as the outputs of `job`."""
    model, settings = build_untrained_model(spec, job)
    progress = fit_model(
        model, settings, spec.seed, job.checkpoint_path, job.compute.checkpoint_seconds
    )
    write_model(job, model)
    summary = {"train_instances": len(model.data.cases)}
    if progress:
        summary |= asdict(progress)
        logger.info("kept epoch %d of %d", progress.best_step, progress.step)
    job.write_json("training", summary)


def load_trained_model[M: Model](job: Job, ref: ArtifactRef, model_class: type[M]) -> M:
    """Load `ref`, an input of `job` that holds a trained instance of `model_class`."""
    model, _ = build_untrained_model(job.artifacts.get_spec(ref, TrainingSpec), job)
    assert isinstance(model, model_class), f"{ref.name} holds no {model_class.__name__}"
    load_model(model, ref.directory / "model.safetensors", strict=True)
    # In double precision, rounding cannot make a ranking depend on the rest of the batch.
    return model.double()
