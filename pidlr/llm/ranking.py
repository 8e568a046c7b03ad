"""Scoring candidates as branches of one prompt, in one forward pass.

A branch attends to the prompt and to itself, and all branches start at the same position. Its
score therefore depends neither on the other branches nor on their order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pidlr.arrays.conversion import to_rows
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.engine import Engine
from pidlr.llm.packing import Pack, get_shared_prefix_length, split_by_token_budget
from pidlr.runtime.progress import track_progress


@dataclass
class BranchedPrompt:
    """The token ids of a `prompt` and its `branches`. `target` is the correct branch's index.

    In the loss, `offsets` are added to the branches' scores, so only their residual is learned.
    """

    prompt: np.ndarray
    branches: Sequence[np.ndarray]
    target: int | None = None
    offsets: np.ndarray | None = None
    loss_term_count = 1

    @classmethod
    def list_from_table(cls, table: pa.Table, use_offsets: bool = False) -> list[Self]:
        """Return one prompt per row of `table`, with its evidence scores if `use_offsets`."""
        prompts = to_rows(table["prompt_ids"])
        branches = to_rows(table["branch_ids"])
        targets = table["target_position"].to_pylist()
        offsets = to_rows(table["evidence"]) if use_offsets else [None] * len(table)
        return list(map(cls, prompts, branches, targets, offsets, strict=True))

    def __len__(self) -> int:
        return len(self.prompt) + sum(map(len, self.branches))


class YesNoScorer:
    """Scores a branch by the logit of "Yes" minus the logit of "No" after its last token."""

    def __init__(self, chat: ChatTokenizer) -> None:
        self.yes_token_id, self.no_token_id = (int(ids[0]) for ids in chat.encode(["Yes", "No"]))

    def _iter_scores(
        self, engine: Engine, examples: Sequence[BranchedPrompt], micro_batch_tokens: int
    ) -> Iterator[Tensor]:
        prefix_length = get_shared_prefix_length([example.prompt for example in examples])
        lengths = [len(example) - prefix_length for example in examples]
        for micro_batch in split_by_token_budget(lengths, micro_batch_tokens - prefix_length):
            pack = Pack()
            prefix_slots = pack.add(examples[0].prompt[:prefix_length])
            for example in examples[micro_batch]:
                prompt_slots = pack.add(example.prompt[prefix_length:], prefix_slots)
                for branch in example.branches:
                    pack.add(branch, prompt_slots, logit_count=1)
            logits = engine(pack, output_token_ids=[self.yes_token_id, self.no_token_id])
            scores = logits[:, 0] - logits[:, 1]
            yield scores.view(len(examples[micro_batch]), -1)

    def iter_losses(
        self, engine: Engine, examples: Sequence[BranchedPrompt], micro_batch_tokens: int
    ) -> Iterator[Tensor]:
        """Yield the cross-entropy over the branches of `examples`, summed per micro-batch."""
        remaining = iter(examples)
        for scores in self._iter_scores(engine, examples, micro_batch_tokens):
            batch = [next(remaining) for _ in scores]
            targets = torch.tensor([example.target for example in batch], device=scores.device)
            if batch[0].offsets is not None:
                scores = scores + scores.new_tensor(
                    np.array([example.offsets for example in batch])
                )
            yield torch.nn.functional.cross_entropy(scores, targets, reduction="sum")

    @torch.no_grad()
    def compute_scores(
        self, engine: Engine, examples: Sequence[BranchedPrompt], micro_batch_tokens: int
    ) -> np.ndarray:
        """Return the scores [examples, branches], computed `micro_batch_tokens` at a time."""
        batches = []
        with track_progress(None, "instances", len(examples)) as progress_bar:
            for scores in self._iter_scores(engine.eval(), examples, micro_batch_tokens):
                batches.append(scores.double().cpu())
                progress_bar.update(len(scores))
        return torch.cat(batches).numpy()
