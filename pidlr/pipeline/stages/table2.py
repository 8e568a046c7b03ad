"""`table2.csv`, `.md` and `.tex`: the comparison of all models."""

from pidlr.config import PublishedResult
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import StageSpec
from pidlr.pipeline.stages._csv import write_csv
from pidlr.pipeline.stages._results import ModelEvaluation, list_custom_metrics, read_model_result
from pidlr.runtime.files import write_text
lazy from pidlr.evaluation.catalogue import CATALOGUE_COLUMNS, build_catalogue_rows
lazy from pidlr.evaluation.catalogue_format import format_catalogue_tables
lazy from pidlr.evaluation.custom import format_custom_table
lazy from pidlr.evaluation.markup import LATEX, MARKDOWN
lazy from pidlr.evaluation.published import format_published_tables
lazy from pidlr.evaluation.table import COLUMNS, build_table_rows
lazy from pidlr.evaluation.table_format import to_latex, to_markdown


class Table2Spec(StageSpec):
    """`split` names the split that `evaluations` were scored on."""

    outputs = ("table2.csv", "table2.md", "table2.tex", "table2_catalogue.csv")

    evaluations: list[ModelEvaluation]
    split: str
    config_notes: list[str]  # footnotes
    published: dict[str, list[PublishedResult]]  # by data set


def run(spec: Table2Spec, job: Job) -> None:
    """Compare `spec.evaluations`, and write the table in three formats as the outputs of `job`."""
    results = [read_model_result(job, evaluation) for evaluation in spec.evaluations]
    rows = build_table_rows(results, spec.split)
    catalogue_rows = build_catalogue_rows(results, spec.split)
    custom_metrics = list_custom_metrics(spec.evaluations)
    formats = {"md": (MARKDOWN, to_markdown), "tex": (LATEX, to_latex)}
    for extension, (style, format_sampled_table) in formats.items():
        tables = format_catalogue_tables(catalogue_rows, style)
        tables.append(format_sampled_table(rows, spec.config_notes))
        if custom_metrics:
            tables.append(format_custom_table(rows, custom_metrics, style))
        tables += format_published_tables(rows, spec.published, style)
        write_text(job.output_directory / f"table2.{extension}", "\n".join(tables))
    write_csv(job, catalogue_rows, CATALOGUE_COLUMNS, "_catalogue")
    write_csv(job, rows, [*COLUMNS, *custom_metrics])
