"""`report.html`: the tables, figures, costs and cases on one page."""

from pathlib import Path

from pidlr.config.key_settings import JsonObject
from pidlr.pipeline.job import Job
from pidlr.pipeline.records import Record, read_record
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
from pidlr.pipeline.stages._cases import CaseSample, read_cases
from pidlr.pipeline.stages._csv import read_csv
from pidlr.pipeline.stages._pretrained import PretrainedSpec
from pidlr.pipeline.stages._results import ModelEvaluation, list_custom_metrics, read_model_result
from pidlr.pipeline.stages.dataset import DatasetSpec
from pidlr.pipeline.stages.instances import InstancesSpec
from pidlr.runtime.files import write_text
lazy from pidlr.evaluation.catalogue import build_catalogue_rows
lazy from pidlr.evaluation.table import build_table_rows
lazy from pidlr.report.page import Report, render_report


class HtmlReportSpec(StageSpec):
    """`optional_results` are the experiments and further tables that the page shows."""

    outputs = ("report.html",)

    table1: ArtifactRef
    table2: ArtifactRef
    breakdown: ArtifactRef
    optional_results: list[ArtifactRef]
    result_keys: list[str]  # of all of the above, since a named result's reference has no key
    evaluations: list[ModelEvaluation]
    split: str
    samples: list[CaseSample]
    config: JsonObject
    config_notes: list[str]
    page_template: ExternalFile
    paper_table: ExternalFile | None  # None for the user's own data


def _read_model_records(job: Job, predictions: ArtifactRef) -> list[Record]:
    """Read the records of `predictions` and its upstream, except what all models share."""
    refs = [predictions]
    for ref in refs:  # grows during the loop
        for dependency in job.artifacts[ref].dependencies:
            spec = job.artifacts[dependency].spec
            is_shared = isinstance(spec, DatasetSpec | InstancesSpec | PretrainedSpec)
            if not is_shared and dependency not in refs:
                refs.append(dependency)
    return list(map(read_record, refs))


def run(spec: HtmlReportSpec, job: Job) -> None:
    """Render the results of `spec`, and write the page as the output of `job`."""
    results = [read_model_result(job, evaluation) for evaluation in spec.evaluations]
    rows = build_table_rows(results, spec.split)
    machines: dict[str, set[str]] = {}
    for row, evaluation in zip(rows, spec.evaluations, strict=True):
        records = _read_model_records(job, evaluation.seeds[0].predictions)
        row["costs"] = {
            "Seconds": sum(record.get("seconds", 0) for record in records),
            "Thousand tokens": ((row["train_tokens"] or 0) + row["n"] * (row["prompt_tokens"] or 0))
            / 1000,
            "Peak MB": max(record.get("megabytes", 0) for record in records),
        }
        for name, value in (*record.get("machine", {}).items() for record in records):
            machines.setdefault(name, set()).add(value)
    tables = {
        ref.name: read_csv(ref.directory / f"{ref.name}.csv")
        for ref in [spec.table1, spec.breakdown, *spec.optional_results]
    }
    figures = {
        ref.name: Path(path).read_bytes()
        for ref in spec.optional_results
        for path in job.artifacts[ref].output_paths
        if path.endswith(".png")
    }
    report = Report(
        rows,
        build_catalogue_rows(results, spec.split),
        tables,
        figures,
        read_csv(spec.paper_table.get_verified_path()) if spec.paper_table else [],
        [*read_cases(job, sample) for sample in spec.samples],
        spec.config,
        machines,
        spec.config_notes,
        list_custom_metrics(spec.evaluations),
    )
    page = render_report(report, spec.page_template.get_verified_path())
    write_text(job.output_directory / "report.html", page)
