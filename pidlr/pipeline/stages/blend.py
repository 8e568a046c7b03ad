"""Fit the weight of the LLM's score on validation instances."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.stages._llm_scores import LlmScoresSpec, read_evidence_scores, read_llm_scores
lazy from pidlr.evaluation.blend import fit_blend
lazy from pidlr.runtime.progress import logger


class BlendSpec(LlmScoresSpec):
    """An instance whose target has no branch does not count."""

    outputs = ("blend.json",)


def run(spec: BlendSpec, job: Job) -> None:
    """Fit the weight on the scores of `spec`, and write it as the output of `job`."""
    targets = job.read_table(spec.branches, "branches", ["target_position"])["target_position"]
    has_target = targets.is_valid().to_numpy()
    evidence_scores = read_evidence_scores(spec, job)[has_target]
    llm_scores = read_llm_scores(spec, job)[has_target]
    blend = fit_blend(evidence_scores, llm_scores, targets.drop_null().to_numpy())
    message = "the LLM's score gets a weight of %.2f, from %d instances"
    logger.info(message, blend["weight"], len(llm_scores))
    job.write_json("blend", blend)
