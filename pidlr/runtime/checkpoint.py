"""Training checkpoints: one safetensors file from which an interrupted job resumes."""

import json
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from pidlr.errors import UserError
from pidlr.runtime.files import atomic_write
from pidlr.runtime.progress import logger


@dataclass
class TrainingProgress:
    """The step count, elapsed time and validation scores of a run. Higher scores are better."""

    step: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    seconds: float = 0.0
    scores: list[float] = field(default_factory=list)


class TrainingState:
    """The trainable `weights`, their `optimizer`, and the best weights so far.

    The state is restored from `path` if that file exists, and saved there at most once every
    `save_seconds`. A `path` of None disables checkpoints.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        optimizer: torch.optim.Optimizer,
        path: Path | None,
        save_seconds: float,
    ) -> None:
        self.weights = weights
        self.optimizer = optimizer
        self.path = path
        self.save_seconds = save_seconds
        self.best = {name: weight.detach().cpu().clone() for name, weight in weights.items()}
        self.record = TrainingProgress()
        if path and path.exists():
            self._load_checkpoint(path)
        self.saved_at = time.monotonic()
        self.started_at = self.saved_at - self.record.seconds

    def record_validation(self, score: float) -> None:
        """Append the validation `score`, and snapshot the weights if it is the best so far."""
        self.record.scores.append(score)
        if score > self.record.best_score:
            self.record.best_score = score
            self.record.best_step = self.record.step
            copy_weights(self.weights, destination=self.best)

    def save_when_due(self) -> None:
        """Update the elapsed time, and save a checkpoint if `save_seconds` have passed."""
        self.record.seconds = time.monotonic() - self.started_at
        if self.path is None or time.monotonic() - self.saved_at < self.save_seconds:
            return
        tensors = {f"best/{name}": weight for name, weight in self.best.items()}
        tensors |= {f"last/{name}": weight.detach().cpu() for name, weight in self.weights.items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": moment for name, moment in moments.items()}
        with atomic_write(self.path) as temporary_path:
            save_file(tensors, temporary_path, {"record": json.dumps(asdict(self.record))})
        self.saved_at = time.monotonic()

    def restore_best(self) -> TrainingProgress:
        """Load the best-scoring weights into the model, and return the training progress."""
        copy_weights(self.best, destination=self.weights)
        return self.record

    def _load_checkpoint(self, path: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        with safe_open(path, "pt") as file:
            self.record = TrainingProgress(**json.loads(file.metadata()["record"]))
            for key in file.offset_keys():
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        copy_weights(groups.pop("best"), destination=self.best)
        copy_weights(groups.pop("last"), destination=self.weights)
        moments = {int(index): tensors for index, tensors in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        logger.info("resuming after step %d", self.record.step)


@torch.no_grad()
def copy_weights(source: dict[str, Tensor], destination: dict[str, Tensor]) -> None:
    """Overwrite each tensor of `destination` in place with the same-named one of `source`."""
    for name, tensor in destination.items():
        tensor.copy_(source[name])


def seed_generators(*seed: int) -> np.random.Generator:
    """Seed torch from `seed`, and return a NumPy generator with the same seed.

    Callers include the step in `seed`, so a checkpoint needs no generator state.
    """
    rng = np.random.default_rng(seed)
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


def require_finite(value: Tensor, name: str, location: str) -> None:
    """Raise UserError, naming `name` and `location`, if the scalar `value` is NaN or infinite."""
    if not torch.isfinite(value):
        raise UserError(f"The {name} is {value.item()} at {location}. Try a lower learning rate.")
