"""Embed each item's title and text with a sentence encoder, for the evidence model."""

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._pretrained import locate_pretrained
lazy from pidlr.llm.text_encoder import TextEncoder, join_item_text


class TextEncoderSpec(StageSpec):
    """`tokenizer` and `weights` are those of the sentence encoder."""

    outputs = ("vectors.safetensors",)

    dataset: ArtifactRef
    tokenizer: ArtifactRef
    weights: ArtifactRef
    max_tokens: int


def run(spec: TextEncoderSpec, job: Job) -> None:
    """Embed the items of `spec.dataset`, and write the embeddings as the output of `job`."""
    items = job.read_table(spec.dataset, "items")
    encoder = TextEncoder(
        locate_pretrained(job, spec.tokenizer),
        locate_pretrained(job, spec.weights),
        spec.max_tokens,
    )
    texts = items["title"].to_pylist()
    if "text" in items.column_names:
        texts = join_item_text(items["title"], items["text"])
    job.write_tensors("vectors", {"items": encoder.embed_texts(texts)})
