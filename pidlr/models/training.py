"""The shared training loop: seeded, resumable, with early stopping on validation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pidlr.config import CANDIDATE_COUNTS, Training
from pidlr.config.settings import Settings
from pidlr.errors import UserError
from pidlr.models.base import Model, TrainingData
from pidlr.models.hit_ratio import estimate_hit_ratio
from pidlr.runtime.checkpoint import (
    TrainingProgress,
    TrainingState,
    copy_weights,
    require_finite,
    seed_generators,
)
from pidlr.runtime.hardware import reuse_freed_memory
from pidlr.runtime.progress import track_progress

MAX_VALIDATION_INSTANCES = 10_000  # for early stopping
MAX_FINISH_INSTANCES = 25_000  # for `Model.finish`
NDCG_CUTOFF = 10


def build_model(
    model_class: type[Model], settings: Settings, data: TrainingData, seed: int
) -> Model:
    """Construct `model_class(settings, data)` on its device, initialized from `seed`."""
    reuse_freed_memory()
    seed_generators(seed)
    model = model_class(settings, data)
    return model.to(model.device)


class Validator:
    """Estimates the list-wise hit ratio of `model` on the validation instances.

    Up to `limit` instances and their negatives are sampled once from `seed`, without using any
    test item. If `model.validates_on_catalogue`, the score is NDCG@10 over all items instead.
    """

    def __init__(self, model: Model, seed: int, limit: int = MAX_VALIDATION_INSTANCES) -> None:
        rng = np.random.default_rng(seed)
        known = model.data.known
        validation = model.data.validation
        self.model = model
        sampled_rows = rng.permutation(len(validation))[:limit]
        users, positions = (column.to_numpy().astype(int)[sampled_rows] for column in validation)
        targets = known.items[known.offsets[users] + positions]
        negatives = known.sample_unseen(users, model.validation_candidates - 1, rng)
        self.instances = (known, users, positions, np.column_stack([targets, negatives]))

    def __call__(self) -> float:
        if self.model.validates_on_catalogue:
            return self._compute_ndcg()
        scores = self.model.predict(*self.instances)
        return estimate_hit_ratio(scores, CANDIDATE_COUNTS["listwise"] - 1)

    @torch.no_grad()
    def _compute_ndcg(self) -> float:
        """Return NDCG@10 of the targets among the items that their users may choose."""
        model = self.model.eval()
        gains = []
        for batch in model.iter_batches(*self.instances):
            scores = model.score_catalogue(batch)
            target_scores = scores.gather(1, batch.candidates[:, :1])
            if not model.data.has_repeats:
                seen = model.data.known.select_users(batch.users.cpu().numpy(), scores.shape[1])
                scores[seen.users, seen.items] = -torch.inf
            ranks = (scores > target_scores).count_nonzero(1)
            gains.append((ranks < NDCG_CUTOFF) / (ranks + 2).log2())
        return torch.cat(gains).mean().item()


@contextmanager
def _swap_weights(weights: dict[str, Tensor], values: dict[str, Tensor]) -> Iterator[None]:
    """Set `weights` to `values` for the duration of the context."""
    originals = {name: weight.clone() for name, weight in weights.items()}
    copy_weights(values, destination=weights)
    yield
    copy_weights(originals, destination=weights)


def fit_model(
    model: Model,
    settings: Settings,
    seed: int,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 60,
) -> TrainingProgress | None:
    """Fit `model` under `settings` and `seed`, and leave it with its best epoch's weights.

    Training resumes from the file `checkpoint`, which is saved every `checkpoint_seconds`. Return
    the training record, or None if the model has no gradient training.
    """
    validate = Validator(model, seed)
    record = None
    model.solve(validate)
    if isinstance(settings, Training):
        record = train_model(model, settings, seed, validate, checkpoint, checkpoint_seconds)
    instances = Validator(model, seed, MAX_FINISH_INSTANCES).instances
    with torch.no_grad():
        model.eval().finish(model.iter_batches(*instances))
    return record


def train_model(
    model: Model,
    settings: Training,
    seed: int,
    validate: Callable[[], float] | None,
    checkpoint: Path | None,
    checkpoint_seconds: float,
) -> TrainingProgress:
    """Train `model` with AdamW until the score of `validate` stops improving.

    If `validate` is None, all `settings.max_epochs` epochs run and the last is kept. `seed`,
    `checkpoint` and `checkpoint_seconds` are as in `fit_model`.
    """
    if not len(model.data.cases):
        raise UserError("There is no training instance: no user has four or more distinct items")
    optimizer = torch.optim.AdamW(
        model.parameter_groups(),
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    state = TrainingState(model.state_dict(), optimizer, checkpoint, checkpoint_seconds)
    record = state.record
    averaged = model.named_parameters() if settings.averaged else ()
    weights = {name: weight.detach() for name, weight in averaged}
    epochs = range(record.step + 1, settings.max_epochs + 1)
    progress_bar = track_progress(epochs, "epoch", settings.max_epochs, record.step)
    for epoch in progress_bar:
        if record.step - record.best_step >= settings.patience:
            break
        model.train()
        means = {name: weight.clone() for name, weight in weights.items()}
        for step, loss in enumerate(model.losses(seed_generators(seed, epoch)), 1):
            require_finite(loss, "loss", f"epoch {epoch}, step {step}")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for name, mean in means.items():
                mean.lerp_(weights[name], 1 / step)
        record.step = epoch
        with _swap_weights(weights, means):
            state.record_validation(validate() if validate else epoch)
        state.save_when_due()
        if validate:
            progress_bar.set_postfix_str(f"best validation {record.best_score:.3f}", refresh=False)
    return state.restore_best()
