"""`prompt_lengths.csv`: the tokens of head-centric prompts and of the same hints as triples."""

from pidlr.config import Task
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._csv import write_csv


class PromptPair(SpecModel):
    """The same instances and hints of one data set and task, in both prompt formats."""

    dataset: str
    task: Task
    head_centric: ArtifactRef
    triples: ArtifactRef


class PromptLengthsSpec(StageSpec):
    """`tasks` has one entry for each data set and task."""

    outputs = ("prompt_lengths.csv",)

    tasks: list[PromptPair]


def run(spec: PromptLengthsSpec, job: Job) -> None:
    """Write one row for each of `spec.tasks` as the output of `job`."""
    rows = []
    for pair in spec.tasks:
        head_centric, triples = (
            job.read_table(prompts, "prompts", ["tokens"])["tokens"].to_numpy()
            for prompts in (pair.head_centric, pair.triples)
        )
        rows.append(
            {
                "dataset": pair.dataset,
                "task": pair.task,
                "n": len(head_centric),
                "head_centric_tokens": head_centric.mean(),
                "triple_tokens": triples.mean(),
                "saved_pct": 100 * (1 - head_centric.mean() / triples.mean()),
            }
        )
    write_csv(job, rows, list(rows[0]))
