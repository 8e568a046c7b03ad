"""LoRA fine-tuning on the answer tokens (Eq. 12): resumable, and data-parallel under torchrun."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor
from torch.nn import functional

from pidlr.config import FinetuningConfig
from pidlr.errors import UserError
from pidlr.llm.engine import Engine
from pidlr.llm.packing import Pack, get_shared_prefix_length, split_by_token_budget
from pidlr.runtime.checkpoint import (
    TrainingProgress,
    TrainingState,
    require_finite,
    seed_generators,
)
from pidlr.runtime.progress import logger, track_progress

MAX_GRADIENT_NORM = 1.0
# Maps an engine, examples and `micro_batch_tokens` to the summed loss of each micro-batch. An
# example has a length, and its `loss_term_count` is the number of terms that it adds to that sum.
Objective = Callable[[Engine, Sequence[Any], int], Iterator[Tensor]]


@dataclass
class Example:
    """The token ids of a `prompt` and of its `answer`, which includes the end-of-turn token."""

    prompt: np.ndarray
    answer: np.ndarray

    def __len__(self) -> int:
        return len(self.prompt) + len(self.answer)

    @property
    def loss_term_count(self) -> int:
        """The number of tokens that the loss is computed on."""
        return len(self.answer)


def get_distributed_state() -> PartialState:
    """Return this process's rank and the world size. The first call also selects its GPU."""
    return PartialState(cpu=not torch.cuda.is_available())


def iter_answer_losses(
    engine: Engine, examples: Sequence[Example], micro_batch_tokens: int
) -> Iterator[Tensor]:
    """Yield the cross-entropy of the answers in `examples`, summed per micro-batch.

    A micro-batch has at most `micro_batch_tokens` tokens, unless it is a single example.
    """
    prefix_length = get_shared_prefix_length([example.prompt for example in examples])
    lengths = [len(example) - prefix_length for example in examples]
    for indices in split_by_token_budget(lengths, micro_batch_tokens - prefix_length):
        micro_batch = examples[indices]
        start = prefix_length if len(micro_batch) > 1 else 0
        pack = Pack()
        prefix_slots = pack.add(micro_batch[0].prompt[:start])
        for example in micro_batch:
            ids = np.concatenate([example.prompt, example.answer])[start:-1]
            pack.add(ids, prefix_slots, logit_count=len(example.answer))
        targets = torch.from_numpy(np.concatenate([example.answer for example in micro_batch]))
        yield functional.cross_entropy(
            engine(pack), targets.to(engine.device, torch.long), reduction="sum"
        )


def compute_mean_loss(
    engine: Engine,
    examples: Sequence[Any],
    micro_batch_tokens: int,
    objective: Objective = iter_answer_losses,
) -> Tensor:
    """Return the mean of `objective` over the loss terms of `examples`.

    If `engine` is in training mode, also accumulate the gradient. Every micro-batch of every
    process is divided by the term count of the whole batch, so the gradient depends neither on
    `micro_batch_tokens` nor on the number of processes.
    """
    distributed = get_distributed_state()
    term_count = sum(example.loss_term_count for example in examples)
    # Round-robin in order of length balances the load of the processes.
    shard = sorted(examples, key=len)[distributed.process_index :: distributed.num_processes]
    total = torch.zeros((), device=engine.device)
    with torch.set_grad_enabled(engine.training):
        for loss in objective(engine, shard, micro_batch_tokens):
            if engine.training:
                (loss / term_count).backward()
            total += loss.detach() / term_count
    if engine.training:
        _all_reduce_gradients(list(engine.get_trainable_parameters().values()))
    return reduce(total, "sum")


def _all_reduce_gradients(weights: list[Tensor]) -> None:
    """Sum the gradients of `weights` over all processes. An unused weight gets a zero gradient."""
    grads = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    total = reduce(torch.cat([grad.flatten() for grad in grads]), "sum")
    sizes = [weight.numel() for weight in weights]
    for weight, grad in zip(weights, total.split(sizes), strict=True):
        weight.grad = grad.view_as(weight)


def get_lr_multiplier(step: int, step_count: int, warmup_ratio: float) -> float:
    """Return the learning rate multiplier at `step`, which is positive from 1 to `step_count`.

    It increases linearly for `warmup_ratio` of the steps, and then decays linearly.
    """
    warmup_steps = math.ceil(warmup_ratio * step_count)
    if step <= warmup_steps:
        return step / warmup_steps
    return (step_count - step + 1) / (step_count - warmup_steps)


def stratify_order(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Rearrange the permutation `order` so that each label in `groups` is evenly spaced.

    When answers start with an option letter, the gradient of an unstratified batch is dominated by
    its imbalance of letters, and not by the differences between candidates.
    """
    quantiles = np.empty(len(order))
    for group in np.unique(groups):
        is_member = groups[order] == group
        quantiles[is_member] = (np.arange(is_member.sum()) + 0.5) / is_member.sum()
    return order[quantiles.argsort(kind="stable")]


def _has_stopped_improving(scores: list[float], validation_count: int | None) -> bool:
    """Return whether `validation_count` or more of `scores` follow the first best one."""
    if not scores or validation_count is None:
        return False
    return len(scores) - 1 - scores.index(max(scores)) >= validation_count


def finetune(
    engine: Engine,
    train: Sequence[Any],
    validation: Sequence[Any],
    settings: FinetuningConfig,
    seed: int,
    micro_batch_tokens: int,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 60,
    objective: Objective = iter_answer_losses,
    groups: np.ndarray | None = None,
) -> TrainingProgress:
    """Minimize `objective` on `train` with the adapter of `engine`.

    The weights with the lowest loss on `validation` are restored at the end, unless it is empty.
    `seed` determines the order of examples, augmentation and dropout. Training resumes from the
    file `checkpoint`, and saves it every `checkpoint_seconds`. `groups` has one label per example
    in `train`, by which the batches are stratified.
    """
    distributed = get_distributed_state()
    weights = engine.get_trainable_parameters()
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0, fused=True)
    save_interval = checkpoint_seconds if distributed.is_main_process else math.inf
    state = TrainingState(weights, optimizer, checkpoint, save_interval)
    progress = state.record
    steps_per_epoch = math.ceil(len(train) / settings.batch_size)
    step_count = settings.epochs * steps_per_epoch
    validation_interval = math.ceil(steps_per_epoch / settings.validations_per_epoch)

    steps = range(progress.step + 1, step_count + 1)
    progress_bar = track_progress(steps, "step", step_count, progress.step)
    for step in progress_bar:
        if _has_stopped_improving(progress.scores, settings.early_stopping_validations):
            logger.info("stopping early: the best validation was at step %d", progress.best_step)
            break
        epoch, batch_index = divmod(step - 1, steps_per_epoch)
        order = np.random.default_rng([seed, epoch]).permutation(len(train))
        if groups is not None:
            order = stratify_order(order, groups)
        start = batch_index * settings.batch_size
        batch = [train[index] for index in order[start : start + settings.batch_size]]
        if not all(example.loss_term_count for example in batch):
            raise UserError(f"An example at step {step} has no answer token to compute a loss on")
        if vectors := engine.vectors:
            rng = seed_generators(seed, step)
            fraction = step / step_count
            batch = [
                Example(vectors.augment_prompt(example.prompt, fraction, rng), example.answer)
                for example in batch
            ]
        seed_generators(seed, step, distributed.process_index)
        loss = compute_mean_loss(engine.train(), batch, micro_batch_tokens, objective)
        require_finite(loss, "loss", f"step {step}")
        gradient_norm = torch.nn.utils.clip_grad_norm_(weights.values(), MAX_GRADIENT_NORM)
        require_finite(gradient_norm, "gradient", f"step {step}")
        multiplier = get_lr_multiplier(step, step_count, settings.warmup)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * multiplier
        optimizer.step()
        optimizer.zero_grad()
        progress.step = step
        progress_bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        is_epoch_end = batch_index + 1 == steps_per_epoch
        if validation and ((batch_index + 1) % validation_interval == 0 or is_epoch_end):
            loss = compute_mean_loss(engine.eval(), validation, micro_batch_tokens, objective)
            require_finite(loss, "validation loss", f"step {step}")
            state.record_validation(-loss.item())
            logger.info("step %d/%d: validation loss %.3f", step, step_count, loss)
        state.save_when_due()
    engine.eval()
    return state.restore_best() if validation else progress
