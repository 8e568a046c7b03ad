"""Measure how informative and how faithful hints are, on one data set and task."""

lazy import numpy as np

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._models import load_trained_model
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages.hints import HintsSpec
from pidlr.pipeline.stages.reasons import ReasonsSpec
lazy from pidlr.evaluation.hint_quality import HintQualityEvaluator
lazy from pidlr.evidence.formatting import format_attribute_tuples
lazy from pidlr.evidence.model import Evidence
lazy from pidlr.hints.model import HintModel
lazy from pidlr.llm.chat import ChatTokenizer


class QualitySpec(StageSpec):
    """Compares the hint model's `hints` with the evidence model's `reasons`."""

    outputs = ("quality.json",)

    instances: ArtifactRef
    hints: ArtifactRef
    reasons: ArtifactRef
    tokenizer: ArtifactRef
    seed: int


def run(spec: QualitySpec, job: Job) -> None:
    """Evaluate the hints and reasons of `spec`, and write the rows as the output of `job`."""
    hints_spec = job.artifacts.get_spec(spec.hints, HintsSpec)
    reasons_spec = job.artifacts.get_spec(spec.reasons, ReasonsSpec)
    hint_model = load_trained_model(job, hints_spec.model, HintModel)
    evidence_model = load_trained_model(job, reasons_spec.model, Evidence)
    phrases = filter(None, format_attribute_tuples(evidence_model.data.triples))
    tokenizer = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))
    token_counts = np.array(list(map(len, tokenizer.encode([f" {text}," for text in phrases]))))
    instances = job.read_table(spec.instances, "instances")
    evaluator = HintQualityEvaluator(hint_model.data, instances, token_counts, spec.seed)
    hints = evaluator.select_from_hints(job.read_table(spec.hints, "hints"))
    reasons = evaluator.select_from_reasons(job.read_table(spec.reasons, "reasons"))
    selections = {"pidlr": (hint_model, hints), "evidence": (evidence_model, reasons)}
    job.write_json("quality", {"rows": evaluator.build_rows(selections)})
