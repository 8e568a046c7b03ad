"""Train the evidence model again on all interactions, for export."""

lazy from safetensors.torch import load_file

from pidlr.config.key_settings import load_key_settings
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._models import TrainingSpec, write_model
lazy from pidlr.evidence.model import Evidence
lazy from pidlr.models.base import TrainingData
lazy from pidlr.models.training import build_model, train_model


class RefitSpec(StageSpec):
    """The number of epochs and the combination of the signals come from the fit `model`."""

    outputs = ("model.safetensors",)

    dataset: ArtifactRef
    model: ArtifactRef


def run(spec: RefitSpec, job: Job) -> None:
    """Train on all of `spec.dataset`, and write the model as the output of `job`."""
    fit = job.artifacts.get_spec(spec.model, TrainingSpec)
    best_epoch = job.read_json(spec.model, "training")["best_step"]
    settings = load_key_settings(Evidence.Config, fit.hyperparameters | {"max_epochs": best_epoch})
    data = TrainingData.from_all_interactions(*job.read_dataset(spec.dataset), fit.history_length)
    model = build_model(Evidence, settings, data, fit.seed)
    assert isinstance(model, Evidence)
    model.load_validated_state(load_file(spec.model.directory / "model.safetensors"))
    model.solve(lambda: 0)  # its counts need no validation
    checkpoint_seconds = job.compute.checkpoint_seconds
    train_model(model, settings, fit.seed, None, job.checkpoint_path, checkpoint_seconds)
    write_model(job, model)
