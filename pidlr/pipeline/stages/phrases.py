"""Collect the phrases that a user's LLM method adds to each instance's prompt."""

from pidlr.config.key_settings import JsonObject, load_key_settings
from pidlr.errors import UserError
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
lazy from pidlr.models.base import TrainingData
lazy from pidlr.models.loading import load_model_class
lazy from pidlr.prompts.methods import LlmMethod, collect_phrases
lazy from pidlr.runtime.checkpoint import seed_generators


class PhrasesSpec(StageSpec):
    """`class_name` is an `LlmMethod` in the file `code`."""

    outputs = ("phrases.parquet",)

    dataset: ArtifactRef
    instances: ArtifactRef
    code: ExternalFile
    class_name: str
    hyperparameters: JsonObject
    history_length: int
    seed: int


def run(spec: PhrasesSpec, job: Job) -> None:
    """Describe `spec.instances`, and write the phrases as the output of `job`."""
    method_class = load_model_class(f"{spec.code.get_verified_path()}:{spec.class_name}")
    if not issubclass(method_class, LlmMethod):
        raise UserError(f"llm_methods: {spec.class_name} does not extend pidlr's LlmMethod")
    data = TrainingData.from_tables(*job.read_dataset(spec.dataset), spec.history_length)
    seed_generators(spec.seed)
    method = method_class(load_key_settings(method_class.Config, spec.hyperparameters), data)
    job.write_table("phrases", collect_phrases(method, job.read_table(spec.instances, "instances")))
