"""`table1.csv`: the statistics of each data set."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._csv import write_csv


class Table1Spec(StageSpec):
    """`datasets` has the name and the artifact of each data set, in the table's order."""

    outputs = ("table1.csv",)

    datasets: list[tuple[str, ArtifactRef]]


def run(spec: Table1Spec, job: Job) -> None:
    """Write one row for each of `spec.datasets` as the output of `job`."""
    rows = [
        {"dataset": name} | dict(job.read_json(dataset, "statistics")["counts"])
        for name, dataset in spec.datasets
    ]
    write_csv(job, rows, list(rows[0]))
