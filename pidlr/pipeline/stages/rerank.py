"""Rank candidates by the evidence model's score plus the weighted score of the LLM."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._llm_scores import LlmScoresSpec, read_evidence_scores, read_llm_scores
lazy from pidlr.evaluation.predictions import predict_from_scores


class RerankSpec(LlmScoresSpec):
    """Without `blend`, the LLM's score alone decides."""

    outputs = ("predictions.parquet",)

    instances: ArtifactRef
    blend: ArtifactRef | None


def run(spec: RerankSpec, job: Job) -> None:
    """Combine the scores of `spec`, and write the predictions as the output of `job`."""
    if spec.blend:
        scores = read_evidence_scores(spec, job)
        if weight := job.read_json(spec.blend, "blend")["weight"]:
            scores = scores + weight * read_llm_scores(spec, job)
    else:
        scores = read_llm_scores(spec, job)
    instances = job.read_table(spec.instances, "instances")
    job.write_table("predictions", predict_from_scores(instances, scores))
