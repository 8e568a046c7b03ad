"""Unconstrained greedy generation with speculative decoding, which does not change the output."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import torch

from pidlr.llm.attention import KVCache
from pidlr.llm.engine import Engine
from pidlr.llm.packing import Pack, get_shared_prefix_length, split_by_token_budget


@dataclass
class GenerationRequest:
    """The token ids of a `prompt`, and of `options`: likely answers, used only as drafts."""

    prompt: np.ndarray
    max_new_tokens: int
    options: Sequence[np.ndarray] = ()


@dataclass
class _DecodingState:
    """The `tokens` generated for one request. `context` has the slots of all before the last."""

    context: np.ndarray
    max_new_tokens: int
    options: list[list[int]]
    tokens: list[int] = field(default_factory=list)

    def propose_draft(self) -> list[int]:
        """Return the common continuation of the options that start with `tokens`.

        An option's last token is excluded, since no logits are needed after it.
        """
        length = len(self.tokens)
        suffixes = [option[length:-1] for option in self.options if option[:length] == self.tokens]
        common = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*suffixes, strict=False))
        return [tokens[0] for tokens in common][: self.max_new_tokens - length - 1]

    def is_finished(self, stop_token_ids: Collection[int]) -> bool:
        """Return whether `tokens` ends in one of `stop_token_ids` or has the maximum length."""
        return self.tokens[-1] in stop_token_ids or len(self.tokens) >= self.max_new_tokens


@torch.no_grad()
def generate(
    engine: Engine,
    requests: Sequence[GenerationRequest],
    stop_token_ids: Collection[int],
    micro_batch_tokens: int,
    cache_tokens: int,
) -> list[list[int]]:
    """Return the answer of `engine` to each of `requests`, including its first stop token.

    As many requests as fit a KV cache of `cache_tokens` tokens form a batch. Its prompts are
    prefilled `micro_batch_tokens` tokens at a time, and then decoded together.
    """
    engine.eval()
    answers: list[list[int]] = []
    lengths = [len(request.prompt) + request.max_new_tokens for request in requests]
    for batch in split_by_token_budget(lengths, cache_tokens):
        cache = KVCache(capacity=sum(lengths[batch]))
        states = _prefill_cache(engine, cache, requests[batch], micro_batch_tokens)
        while active := [state for state in states if not state.is_finished(stop_token_ids)]:
            _decode_step(engine, cache, active, stop_token_ids)
        answers += [state.tokens for state in states]
    return answers


def _prefill_cache(
    engine: Engine, cache: KVCache, requests: Sequence[GenerationRequest], micro_batch_tokens: int
) -> list[_DecodingState]:
    """Add the prompts of `requests` to `cache`, and generate the first token of each answer."""
    prefix_length = get_shared_prefix_length([request.prompt for request in requests])
    lengths = [len(request.prompt) - prefix_length for request in requests]
    states = []
    pack = Pack()
    prefix_slots = pack.add(requests[0].prompt[:prefix_length])
    for micro_batch in split_by_token_budget(lengths, micro_batch_tokens):
        for request in requests[micro_batch]:
            context = pack.add(request.prompt[prefix_length:], prefix_slots, logit_count=1)
            options = [option.tolist() for option in request.options]
            states.append(_DecodingState(context, request.max_new_tokens, options))
        first_tokens = _predict_tokens(engine, pack, cache)
        for state, token in zip(states[micro_batch], first_tokens, strict=True):
            state.tokens.append(token)
        pack = Pack(cache.size)
    return states


def _decode_step(
    engine: Engine, cache: KVCache, states: list[_DecodingState], stop_token_ids: Collection[int]
) -> None:
    """Extend each of `states` by its accepted draft tokens and one more, in one forward pass."""
    pack = Pack(cache.size)
    drafts = [state.propose_draft() for state in states]
    contexts = [
        pack.add(np.array([state.tokens[-1], *draft]), state.context, logit_count=1 + len(draft))
        for state, draft in zip(states, drafts, strict=True)
    ]
    predictions = iter(_predict_tokens(engine, pack, cache))
    for state, draft, context in zip(states, drafts, contexts, strict=True):
        predicted = [next(predictions) for _ in range(1 + len(draft))]
        accepted_count = 0
        for draft_token, token in zip(draft, predicted, strict=False):
            if token != draft_token or token in stop_token_ids:
                break
            accepted_count += 1
        state.tokens += predicted[: accepted_count + 1]
        state.context = context[: len(state.context) + accepted_count + 1]


def _predict_tokens(engine: Engine, pack: Pack, cache: KVCache) -> list[int]:
    maxima = engine(pack, cache).max(1)
    if not maxima.values.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    return maxima.indices.tolist()
