"""Train a scoring model."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._edge_limit import check_edge_limit
from pidlr.pipeline.stages._models import TrainingSpec, train_and_write_model


class FitSpec(TrainingSpec):
    """A registered or custom `Model`. One fit serves both tasks."""


def run(spec: FitSpec, job: Job) -> None:
    """Train the model of `spec`, and write it as the output of `job`."""
    check_edge_limit(spec, job)
    train_and_write_model(spec, job)
