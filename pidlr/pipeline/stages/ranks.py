"""Rank each target against the whole catalogue."""

lazy import pyarrow as pa
lazy import torch

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._models import load_trained_model
from pidlr.pipeline.stages.dataset import DatasetSpec
lazy from pidlr.data.sequences import Sequences
lazy from pidlr.evaluation.ranks import build_excluded_matrix, compute_catalogue_ranks
lazy from pidlr.evaluation.top_items import select_top_items
lazy from pidlr.models.base import Model


class RanksSpec(StageSpec):
    """Only the targets of `instances` are used, so one artifact serves both tasks."""

    outputs = ("ranks.parquet",)

    model: ArtifactRef
    dataset: ArtifactRef
    instances: ArtifactRef


def run(spec: RanksSpec, job: Job) -> None:
    """Rank the targets of `spec.instances`, and write the ranks as the output of `job`."""
    model = load_trained_model(job, spec.model, Model).eval()
    instances = job.read_table(spec.instances, "instances")
    interactions = job.read_table(spec.dataset, "interactions", ["user", "item"])
    sequences = Sequences.from_interactions(interactions, model.data.item_count)
    protocol = job.artifacts.get_spec(spec.dataset, DatasetSpec).protocol
    # A deployed model cannot exclude the items that a user has yet to choose.
    excludes_history_only = protocol.ties == "group" or protocol.split == "given"
    history_lengths = instances["position"].to_numpy() if excludes_history_only else None
    all_excluded = build_excluded_matrix(
        sequences, instances["instance"].to_numpy(), history_lengths
    )
    parts = []
    start = 0
    with torch.no_grad():
        for ids, batch in model.iter_instance_batches(model.data.known, instances):
            scores = model.score_catalogue(batch).double().cpu().numpy()
            excluded = all_excluded[start : start + len(ids)]
            start += len(ids)
            above, tied = compute_catalogue_ranks(scores, sequences.items[ids], excluded)
            top = select_top_items(scores, sequences.items[ids], excluded)
            parts.append(pa.table({"instance": ids, "above": above, "tied": tied, "top": top}))
    job.write_table("ranks", pa.concat_tables(parts))
