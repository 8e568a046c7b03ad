"""Loading the backbone into the engine, for the stages that run the LLM."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
lazy from safetensors.torch import load_file

from pidlr.config import Numerics
from pidlr.config.key_settings import JsonObject, OmitFromKeyIf, load_key_settings
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, SpecModel, StageSpec
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.pipeline.stages._resumable import map_resumable
lazy from pidlr.llm.backbone import Backbone, load_backbone
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.engine import Engine
lazy from pidlr.llm.generation import GenerationRequest, generate
lazy from pidlr.models.loading import load_model_class
lazy from pidlr.runtime.checkpoint import seed_generators


class LlmSpec(StageSpec):
    """A stage whose result depends on the backbone's weights and arithmetic."""

    weights: ArtifactRef
    numerics: Numerics
    num_layers: Annotated[int | None, OmitFromKeyIf(None)] = None  # None is all


class SoftPrompt(SpecModel):
    """The `SoftPromptEmbedding` class that `source` names, and its validated settings."""

    source: str
    settings: JsonObject


class SoftPromptLlmSpec(LlmSpec):
    """An LLM stage whose prompts may have trainable embeddings, as in LLaRA and GLRec."""

    soft_prompt: Annotated[
        SoftPrompt | None, Field(serialization_alias="vectors"), OmitFromKeyIf(None)
    ] = None
    item_embeddings: Annotated[ArtifactRef | None, Field(serialization_alias="items")] = None


def load_job_backbone(spec: LlmSpec, job: Job, max_length: int) -> Backbone:
    """Load the backbone of `spec` on the hardware of `job`, for up to `max_length` tokens."""
    directory = locate_pretrained(job, spec.weights)
    return load_backbone(directory, spec.numerics, job.compute, max_length, spec.num_layers)


def build_engine(spec: LlmSpec, backbone: Backbone, seed: int = 0) -> Engine:
    """Wrap `backbone`, with the soft prompt of `spec`, if any, initialized from `seed`."""
    seed_generators(seed)
    if not isinstance(spec, SoftPromptLlmSpec) or not spec.soft_prompt:
        return Engine(backbone.model, use_int8=backbone.use_int8)
    embedding_class = load_model_class(spec.soft_prompt.source)
    settings = load_key_settings(embedding_class.Config, spec.soft_prompt.settings)
    items = None
    if spec.item_embeddings:
        items = load_file(spec.item_embeddings.directory / "model.safetensors")["items.weight"]
    embedding = embedding_class(settings, backbone.model.get_input_embeddings(), items)
    return Engine(backbone.model, embedding, backbone.use_int8)


def generate_texts(
    spec: LlmSpec,
    job: Job,
    tokenizer: ChatTokenizer,
    requests: Sequence[GenerationRequest],
    adapter: ArtifactRef | None = None,
) -> list[str]:
    """Answer `requests` in `job` with the backbone of `spec` and `adapter`, via `tokenizer`."""
    if not requests:
        return []
    lengths = [len(request.prompt) + request.max_new_tokens for request in requests]
    backbone = load_job_backbone(spec, job, max(lengths))
    engine = build_engine(spec, backbone)
    if adapter:
        engine.load_adapter(adapter.directory)

    def generate_chunk(chunk: slice) -> list[list[int]]:
        return generate(
            engine,
            requests[chunk],
            tokenizer.stop_token_ids,
            backbone.micro_batch_tokens,
            backbone.cache_tokens,
        )

    answers = map_resumable(job, generate_chunk, lengths, backbone.cache_tokens)
    return list(map(tokenizer.decode, answers))
