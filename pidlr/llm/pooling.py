"""Text embeddings by mean pooling of a model's last hidden states."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
lazy from transformers import PreTrainedModel

from pidlr.llm.packing import NO_CONTEXT, split_by_token_budget
from pidlr.runtime.progress import track_progress


@torch.no_grad()
def mean_pool_states(
    model: PreTrainedModel,
    texts: Sequence[np.ndarray],
    micro_batch_tokens: int,
    prefix: np.ndarray = NO_CONTEXT,
) -> Tensor:
    """Return the mean hidden state [texts, hidden size] of `model` for the token ids in `texts`.

    The token ids in `prefix` are prepended to each text and excluded from the mean. A batch has
    at most `micro_batch_tokens` tokens before padding.
    """
    texts = [np.concatenate([prefix, ids]) for ids in texts]
    lengths = np.array([len(ids) for ids in texts])
    order = np.argsort(-lengths, kind="stable")  # sorting by length minimizes padding
    means = torch.empty(len(texts), model.config.hidden_size)
    batches = list(split_by_token_budget(lengths[order].tolist(), micro_batch_tokens))
    for batch in track_progress(batches, "batches of texts"):
        rows = [torch.from_numpy(texts[index]).long() for index in order[batch]]
        ids = pad_sequence(rows, batch_first=True, padding_value=-1).to(model.device)
        mask = ids >= 0
        states = model(input_ids=ids * mask, attention_mask=mask.long()).last_hidden_state
        mask[:, : len(prefix)] = False
        totals = states.float().masked_fill(~mask[..., None], 0).sum(1)
        means[order[batch]] = (totals / mask.sum(1, keepdim=True)).cpu()
    return means
