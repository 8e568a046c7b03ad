"""`figure5.*`: case studies."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import StageSpec
from pidlr.pipeline.stages._cases import CaseSample, read_cases
from pidlr.pipeline.stages._csv import write_csv
lazy from pidlr.report.case_studies import (
    COLUMNS,
    draw_case_studies,
    list_edges,
    select_case_studies,
)
lazy from pidlr.report.style import save_figure


class Figure5Spec(StageSpec):
    """`samples` has one entry for each data set."""

    outputs = ("figure5.csv", "figure5.pdf", "figure5.png")

    samples: list[CaseSample]


def run(spec: Figure5Spec, job: Job) -> None:
    """Select case studies from `spec.samples`, and draw them as the outputs of `job`."""
    studies = [*select_case_studies(read_cases(job, sample)) for sample in spec.samples]
    save_figure(draw_case_studies(studies), job.output_directory / "figure5")
    write_csv(job, [*list_edges(*study) for study in studies], COLUMNS)
