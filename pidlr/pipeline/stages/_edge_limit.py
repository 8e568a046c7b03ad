"""The size check of the stages whose memory grows with the whole graph."""

from typing import Annotated

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, NotInKey, SpecModel, StageSpec
lazy from pidlr.data.limits import require_edge_limit


class EdgeLimit(SpecModel):
    """The largest number of interactions and triples that `model` accepts."""

    model: str
    max_edges: int


class EdgeLimitedSpec(StageSpec):
    """A stage that rejects a data set with more edges than `edge_limit`."""

    dataset: ArtifactRef
    edge_limit: Annotated[EdgeLimit | None, NotInKey] = None


def check_edge_limit(spec: EdgeLimitedSpec, job: Job) -> None:
    """Raise `UserError` if the data set that `job` reads exceeds `spec.edge_limit`."""
    if spec.edge_limit:
        counts = dict(job.read_json(spec.dataset, "statistics")["counts"])
        require_edge_limit(spec.edge_limit.model, spec.edge_limit.max_edges, counts)
