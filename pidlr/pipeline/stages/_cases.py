"""The instances that the case studies and the report's case browser show."""

from typing import Any

from pidlr.config import Task
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel
lazy from pidlr.report.cases import CaseData, describe_cases


class CaseSample(SpecModel):
    """Some instances of one data set and task, and what each model produced for them."""

    dataset_name: str
    task: Task
    dataset: ArtifactRef
    instances: ArtifactRef
    history_length: int
    model_outputs: dict[str, dict[str, ArtifactRef]]  # by model, then by table
    hide_user_ids: bool


def read_cases(job: Job, sample: CaseSample) -> list[dict[str, Any]]:
    """Have `job` read and describe each instance of `sample`."""
    instances = job.read_table(sample.instances, "instances")
    outputs = {
        model: {table: job.read_instance_rows(ref, table, instances) for table, ref in refs.items()}
        for model, refs in sample.model_outputs.items()
    }
    data = CaseData(*job.read_dataset(sample.dataset), sample.history_length, sample.hide_user_ids)
    labels = {"dataset": sample.dataset_name, "task": sample.task}
    return [case | labels for case in describe_cases(data, instances, outputs)]
