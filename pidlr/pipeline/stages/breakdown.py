"""`breakdown.csv`: hit ratios by the target's position and popularity, and by history length."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._csv import write_csv
from pidlr.pipeline.stages._results import ModelEvaluation, read_model_result
lazy from pidlr.evaluation.breakdown import COLUMNS, assign_groups, compute_breakdown


class TaskEvaluations(SpecModel):
    """All evaluation instances of one data set and task, and each model's evaluation on them."""

    dataset: ArtifactRef
    instances: ArtifactRef
    evaluations: list[ModelEvaluation]


class BreakdownSpec(StageSpec):
    """`tasks` has one entry for each data set and task."""

    outputs = ("breakdown.csv",)

    tasks: list[TaskEvaluations]


def run(spec: BreakdownSpec, job: Job) -> None:
    """Group the instances of `spec.tasks`, and write the hit ratios as the output of `job`."""
    rows = []
    for task in spec.tasks:
        interactions = job.read_table(task.dataset, "interactions", ["item", "split"])
        groups = assign_groups(job.read_table(task.instances, "instances"), interactions)
        for evaluation in task.evaluations:
            result = read_model_result(job, evaluation)
            rows += [result.labels | row for row in compute_breakdown(result.hits, groups)]
    write_csv(job, rows, COLUMNS)
