"""Embed each item's title with the backbone, for MoRec."""

lazy import numpy as np

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._llm import LlmSpec, load_job_backbone
from pidlr.pipeline.stages._pretrained import locate_pretrained
lazy from pidlr.llm.chat import ChatTokenizer
lazy from pidlr.llm.pooling import mean_pool_states


class TitleVectorsSpec(LlmSpec):
    """An embedding is the mean of the backbone's last hidden states over the title."""

    outputs = ("vectors.safetensors",)

    dataset: ArtifactRef
    tokenizer: ArtifactRef


def encode_titles(
    spec: TitleVectorsSpec, job: Job, tokenizer: ChatTokenizer
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the `tokenizer` ids of the prefix and of the titles of `spec`, read by `job`."""
    labels = job.read_table(spec.dataset, "items", ["label"])["label"]
    # A decoder's first hidden state has a huge norm for any token, so a line break goes first.
    prefix, *titles = tokenizer.encode(["\n", *labels.to_pylist()])
    return prefix, titles


def run(spec: TitleVectorsSpec, job: Job) -> None:
    """Embed the titles of `spec.dataset`, and write the embeddings as the output of `job`."""
    tokenizer = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))
    prefix, titles = encode_titles(spec, job, tokenizer)
    backbone = load_job_backbone(spec, job, len(prefix) + max(map(len, titles)))
    decoder = backbone.model.get_decoder()
    embeddings = mean_pool_states(decoder, titles, backbone.micro_batch_tokens, prefix)
    job.write_tensors("vectors", {"items": embeddings})
