"""Train a scoring model again with the validation targets, before it is scored on test."""

lazy import pyarrow as pa

from pidlr.config import Training
from pidlr.errors import UserError
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._models import TrainingSpec, build_untrained_model, write_model
lazy from pidlr.data.splits import train_on_validation
lazy from pidlr.models.base import Model
lazy from pidlr.models.training import Validator, train_model


class RetrainSpec(TrainingSpec):
    """Whatever is chosen on validation, such as the number of epochs, comes from `fit`."""

    fit: ArtifactRef

    def assign_splits(self, interactions: pa.Table) -> pa.Table:
        """Return `interactions` with the validation targets in the training split."""
        return train_on_validation(interactions)


def _record_validation_scores(fit: TrainingSpec, job: Job) -> list[float]:
    """Return the validation scores that the closed-form step of `fit` chooses among, in order."""
    model, _ = build_untrained_model(fit, job)
    if type(model).finish is not Model.finish:
        raise UserError(
            f"evaluation.train_on_validation: {type(model).__name__} already fits parameters on "
            "the validation targets, in its method `finish`. Take it out of the list."
        )
    validate = Validator(model, fit.seed)
    scores: list[float] = []

    def record_score() -> float:
        scores.append(validate())
        return scores[-1]

    model.solve(record_score)
    return scores


def run(spec: RetrainSpec, job: Job) -> None:
    """Train the model of `spec`, and write its weights and summary as the outputs of `job`."""
    scores = iter(_record_validation_scores(job.artifacts.get_spec(spec.fit, TrainingSpec), job))
    model, settings = build_untrained_model(spec, job)
    model.solve(lambda: next(scores))  # the same scores lead to the same choices
    summary = {"train_instances": len(model.data.cases)}
    if isinstance(settings, Training):
        summary["best_step"] = job.read_json(spec.fit, "training")["best_step"]
        settings = settings.model_copy(update={"max_epochs": summary["best_step"]})
        checkpoint_seconds = job.compute.checkpoint_seconds
        train_model(model, settings, spec.seed, None, job.checkpoint_path, checkpoint_seconds)
    write_model(job, model)
    job.write_json("training", summary)
