"""Train the hint model of Eq. 2-7."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._models import TrainingSpec, train_and_write_model


class HintModelSpec(TrainingSpec):
    """The hint model of one task. `hyperparameters` holds the fields of `HintConfig`."""


def run(spec: HintModelSpec, job: Job) -> None:
    """Train the hint model of `spec`, and write it as the output of `job`."""
    train_and_write_model(spec, job)
