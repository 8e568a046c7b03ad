"""The interface of a scoring model: `TrainingData`, `Batch` and the base class `Model`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from pidlr.arrays.conversion import to_matrix
from pidlr.config.settings import Settings
from pidlr.data.sequences import Sequences
from pidlr.runtime.hardware import select_device
from pidlr.runtime.progress import track_progress

SCORING_BATCH_SIZE = 256
CATALOGUE_CHUNK_SIZE = 256


@dataclass
class TrainingData:
    """A data set without its test items. The item index `item_count` is padding."""

    train: Sequences
    known: Sequences  # every interaction before each user's test item
    validation: pa.Table  # the `user` and `position` of each validation instance
    items: pa.Table
    triples: pa.Table
    history_length: int
    texts: dict[str, Tensor]  # text embeddings of "items" and "users", if the model uses them

    @classmethod
    def from_tables(
        cls,
        interactions: pa.Table,
        items: pa.Table,
        triples: pa.Table,
        history_length: int,
        texts: dict[str, Tensor] | None = None,
    ) -> Self:
        """Build the training data from the splits of `interactions`, and `items` and `triples`.

        `history_length` is the default number of history items of an instance. `texts` holds the
        text embeddings of "items" and "users".
        """
        train = Sequences.from_interactions(interactions, len(items), "train")
        known = Sequences.from_interactions(
            interactions, len(items), "train", "validation", "context"
        )
        validation = interactions.filter(pc.field("split") == "validation").select(
            ["user", "position"]
        )
        return cls(train, known, validation, items, triples, history_length, texts or {})

    @classmethod
    def from_all_interactions(
        cls, interactions: pa.Table, items: pa.Table, triples: pa.Table, history_length: int
    ) -> Self:
        """Like `from_tables`, but train on all `interactions`, as an exported recommender does."""
        train = Sequences.from_interactions(interactions, len(items))
        validation = interactions.select(["user", "position"])[:0]
        return cls(train, train, validation, items, triples, history_length, {})

    @cached_property
    def attributes(self) -> csr_array:
        """[items + 1, tuples]: 1 where the item has the (relation, attribute) tuple."""
        items, tuples = (self.triples[column].to_numpy() for column in ("item", "tuple"))
        shape = (self.item_count + 1, tuples.max(initial=0) + 1)
        return csr_array((np.ones(len(items), np.float32), (items, tuples)), shape=shape)

    @property
    def item_count(self) -> int:
        """The number of items in the catalogue."""
        return self.train.item_count

    @property
    def has_repeats(self) -> bool:
        """Whether users return to items, so that a seen item can be a target."""
        return self.train.has_repeats

    @property
    def user_count(self) -> int:
        """The number of users, including those without training items."""
        return len(self.train.lengths)

    @property
    def cases(self) -> np.ndarray:
        """The training instances: the indices into `train.items` that have a history."""
        return np.flatnonzero(self.train.positions > 0)

    def sample_users(self, count: int) -> Tensor:
        """Sample up to `count` distinct users who have training items."""
        active_users = torch.from_numpy(np.flatnonzero(self.train.lengths))
        return active_users[torch.randperm(len(active_users))[:count]]


@dataclass
class Batch:
    """Instances to score. An instance is a user, a history and a list of candidates."""

    users: Tensor  # [instances]
    history: Tensor  # [instances, length], the latest item last, padded on the left
    candidates: Tensor  # [instances, candidates]
    time_gaps: np.ndarray | None = None  # [instances, length]: time since the previous item, or NaN


def embedding(
    count: int, width: int, std: float = 0.02, padding: int | None = None
) -> nn.Embedding:
    """Create `count` trainable embeddings of size `width`, with standard deviation `std`.

    The row at index `padding` is zero and gets no gradient.
    """
    weights = std * torch.randn(count, width)
    if padding is not None:
        weights[padding] = 0
    return nn.Embedding.from_pretrained(weights, freeze=False, padding_idx=padding)


class Model(nn.Module):
    """Base class of the scoring models, built from its `settings` and the training `data`.

    Everything that a model learns must be in its state dict.
    """

    Config: ClassVar[type[Settings]] = Settings
    # The number of candidates of each validation instance, including the target.
    validation_candidates = 100
    # Whether early stopping follows full-catalogue NDCG@10, and not the list-wise hit ratio.
    validates_on_catalogue = False

    def __init__(self, settings: Settings, data: TrainingData) -> None:
        super().__init__()
        self.data = data
        self.history_length = data.history_length
        self.device = select_device()

    def solve(self, validate: Callable[[], float]) -> None:
        """Fit the closed-form parameters. `validate()` returns the current validation score."""

    def finish(self, batches: Iterable[Batch]) -> None:
        """Fit parameters after the last epoch on validation `batches`, whose targets come first."""

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the loss of each batch of one epoch, sampling with `rng`.

        Required only if `Config` extends `Training`.
        """
        raise NotImplementedError

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups. A group may set its own learning rate."""
        return [{"params": self.parameters()}]

    def score(self, batch: Batch) -> Tensor:
        """Return the scores [instances, candidates] of `batch`. Higher is better."""
        raise NotImplementedError

    def score_catalogue(self, batch: Batch) -> Tensor:
        """Return the scores [instances, items] of all items, ignoring `batch.candidates`."""
        items = torch.arange(self.data.item_count, device=self.device).expand(len(batch.users), -1)
        chunks = [
            replace(batch, candidates=chunk) for chunk in items.split(CATALOGUE_CHUNK_SIZE, 1)
        ]
        return torch.cat(list(map(self.score, chunks)), 1)

    def to_index_tensor(self, array: np.ndarray) -> Tensor:
        """Copy `array` to an int64 tensor on the model's device."""
        return torch.from_numpy(array.astype(np.int64)).to(self.device)

    def iter_batches(
        self,
        sequences: Sequences,
        users: np.ndarray,
        positions: np.ndarray,
        candidates: np.ndarray,
        size: int = SCORING_BATCH_SIZE,
    ) -> Iterator[Batch]:
        """Yield batches of `size` instances, one for each row of `users` and `candidates`.

        An instance's history holds the items of `sequences` before its entry in `positions`.
        """
        for start in range(0, len(users), size):
            rows = slice(start, start + size)
            indices = sequences.get_window_indices(
                users[rows], positions[rows], self.history_length
            )
            yield Batch(
                self.to_index_tensor(users[rows]),
                self.to_index_tensor(
                    np.where(indices >= 0, sequences.items[indices], sequences.item_count)
                ),
                self.to_index_tensor(candidates[rows]),
                np.where(indices >= 0, sequences.time_gaps[indices], np.nan),
            )

    def iter_instance_batches(
        self, sequences: Sequences, instances: pa.Table
    ) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield ids and a batch per slice of `instances`, with histories from `sequences`."""
        users = instances["user"].to_numpy()
        positions = instances["position"].to_numpy()
        batches = self.iter_batches(sequences, users, positions, to_matrix(instances["candidates"]))
        starts = range(0, len(users), SCORING_BATCH_SIZE)
        ids = np.split(instances["instance"].to_numpy(), starts)[1:]
        return zip(track_progress(ids, "batches of instances"), batches, strict=True)

    def drawn(
        self, cases: np.ndarray, negatives: int, size: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield training batches of `size` instances for the indices `cases` into `train.items`.

        The target is the first candidate, followed by `negatives` items sampled with `rng`.
        """
        train = self.data.train
        users = train.users[cases]
        candidates = np.column_stack(
            [train.items[cases], train.sample_unseen(users, negatives, rng)]
        )
        return self.iter_batches(train, users, train.positions[cases], candidates, size)

    @torch.no_grad()
    def predict(
        self, sequences: Sequences, users: np.ndarray, positions: np.ndarray, candidates: np.ndarray
    ) -> np.ndarray:
        """Return float64 scores of `candidates` in evaluation mode.

        `sequences`, `users` and `positions` define the histories, as in `iter_batches`.
        """
        self.eval()
        batches = self.iter_batches(sequences, users, positions, candidates)
        return torch.cat([self.score(batch) for batch in batches]).double().cpu().numpy()
