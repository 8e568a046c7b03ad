"""Embed CoLaKG's profiles with a sentence encoder."""

lazy import pyarrow.compute as pc

from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, StageSpec
from pidlr.pipeline.stages._pretrained import locate_pretrained
lazy from pidlr.llm.text_encoder import TextEncoder


class ProfileVectorsSpec(StageSpec):
    """`tokenizer` and `weights` are those of the sentence encoder."""

    outputs = ("vectors.safetensors",)

    profiles: ArtifactRef
    tokenizer: ArtifactRef
    weights: ArtifactRef
    encoder_tokens: int


def run(spec: ProfileVectorsSpec, job: Job) -> None:
    """Embed `spec.profiles`, and write the embeddings as the output of `job`."""
    profiles = job.read_table(spec.profiles, "profiles")
    texts = pc.coalesce(profiles["profile"], profiles["facts"]).to_pylist()
    encoder = TextEncoder(
        locate_pretrained(job, spec.tokenizer),
        locate_pretrained(job, spec.weights),
        spec.encoder_tokens,
    )
    embeddings = encoder.embed_texts(texts)
    is_item = pc.equal(profiles["kind"], "item").to_numpy()
    job.write_tensors("vectors", {"items": embeddings[is_item], "users": embeddings[~is_item]})
