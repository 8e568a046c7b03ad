"""Inference that saves its results as it goes, and continues from them after an interruption."""

import json
import time
from collections.abc import Callable, Sequence

from pidlr.pipeline.job import Job
from pidlr.runtime.files import write_text
lazy from pidlr.llm.packing import split_by_token_budget
lazy from pidlr.runtime.progress import logger, track_progress


def map_resumable[R](
    job: Job, compute_chunk: Callable[[slice], list[R]], lengths: Sequence[int], chunk_tokens: int
) -> list[R]:
    """Return a JSON value for each prompt of `job`, from `compute_chunk` or from its checkpoint.

    The prompts have `lengths` tokens, and are computed in slices of up to `chunk_tokens` tokens.
    """
    path = job.checkpoint_path.with_suffix(".json")
    # An input can be rebuilt under the same key, as an adapter is after a change of the code.
    inputs = [job.read_json(ref, "settings")["files"] for ref in job.artifact.dependencies]
    checkpoint = json.loads(path.read_bytes()) if path.exists() else {}
    results: list[R] = checkpoint["results"] if checkpoint.get("inputs") == inputs else []
    if offset := len(results):
        logger.info("resuming after prompt %d of %d", offset, len(lengths))
    saved_at = time.monotonic()
    with track_progress(None, "prompts", len(lengths), offset) as progress_bar:
        for chunk in split_by_token_budget(lengths[offset:], chunk_tokens):
            results += compute_chunk(slice(offset + chunk.start, offset + chunk.stop))
            progress_bar.update(chunk.stop - chunk.start)
            is_due = time.monotonic() - saved_at >= job.compute.checkpoint_seconds
            if is_due and len(results) < len(lengths):
                write_text(path, json.dumps({"inputs": inputs, "results": results}))
                saved_at = time.monotonic()
    return results
