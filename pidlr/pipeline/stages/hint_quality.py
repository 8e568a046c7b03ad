"""`hint_quality.csv`: the hint model's hints beside the evidence model's, random ones and all."""

from pidlr.config import Task
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._csv import write_csv

COLUMNS = ["dataset", "task", "selection", "n", "hints", "tokens", "token_share"]
COLUMNS += ["reader_hit_ratio", "reader_share", "score_drop", "random_drop"]


class TaskQuality(SpecModel):
    """The `quality` artifact of one data set and task."""

    dataset: str
    task: Task
    quality: ArtifactRef


class HintQualitySpec(StageSpec):
    """`tasks` has one entry for each data set and task."""

    outputs = ("hint_quality.csv",)

    tasks: list[TaskQuality]


def run(spec: HintQualitySpec, job: Job) -> None:
    """Concatenate the rows of `spec.tasks` as the output of `job`."""
    rows = [
        {"dataset": entry.dataset, "task": entry.task} | row
        for entry in spec.tasks
        for row in job.read_json(entry.quality, "quality")["rows"]
    ]
    write_csv(job, rows, COLUMNS)
