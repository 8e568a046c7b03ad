"""The tables and the figure of one entry of `experiments`."""

from pydantic import JsonValue

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._csv import write_csv
from pidlr.pipeline.stages._results import ModelEvaluation, list_custom_metrics, read_model_result
from pidlr.pipeline.stages.lengths import read_length_errors
from pidlr.runtime.files import write_text
lazy from pidlr.evaluation.experiment import (
    EXPERIMENT_COLUMNS,
    SEARCH_COLUMNS,
    PointResult,
    build_experiment_rows,
)
lazy from pidlr.evaluation.experiment_format import format_experiment_latex
lazy from pidlr.report.charts import draw_experiment
lazy from pidlr.report.style import save_figure


class ExperimentRow(SpecModel):
    """One model's evaluation at one point. For a variant, `parameter` is empty."""

    parameter: str
    value: JsonValue
    split: str
    evaluation: ModelEvaluation
    settings: str | None  # of a search's trial, as JSON


class ExperimentSpec(StageSpec):
    """`lengths` is set if any of `rows` has prompts without a token cap."""

    outputs = ("{name}.csv", "{name}.pdf", "{name}.png", "{name}.tex")

    title: str
    rows: list[ExperimentRow]
    lengths: ArtifactRef | None

    def read_errors(self) -> dict[int, str]:
        """Return why each row that cannot run is skipped, by index. `lengths` must be built."""
        return read_length_errors(self.lengths) if self.lengths else {}


def run(spec: ExperimentSpec, job: Job) -> None:
    """Summarize `spec.rows`, and write the table and the figure as the outputs of `job`."""
    errors = spec.read_errors()
    is_search = spec.rows[0].settings is not None
    points = []
    for index, row in enumerate(spec.rows):
        labels = row.model_dump(exclude={"evaluation"}, exclude_none=True)
        labels |= row.evaluation.model_dump(include={"dataset", "task", "model"})
        if index in errors:
            points.append(PointResult(labels | {"status": f"not run: {errors[index]}"}, None))
        else:
            result = read_model_result(job, row.evaluation)
            points.append(PointResult(labels | {"status": "run"}, result))
    rows = build_experiment_rows(points, is_search)
    name = job.artifact.ref.name
    save_figure(draw_experiment(rows, spec.title), job.output_directory / name)
    write_text(job.output_directory / f"{name}.tex", format_experiment_latex(rows, spec.title))
    columns = EXPERIMENT_COLUMNS + list_custom_metrics([row.evaluation for row in spec.rows])
    write_csv(job, rows, columns + SEARCH_COLUMNS if is_search else columns)
