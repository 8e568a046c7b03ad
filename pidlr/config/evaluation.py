"""Tasks, the evaluation protocol, and experiments."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    model_validator,
)

from pidlr.config.search import MAX_TRIALS, SearchSpace
from pidlr.config.settings import (
    Dropout,
    Limit,
    Name,
    Seed,
    Settings,
)

Task = Literal["pairwise", "listwise"]
CANDIDATE_COUNTS: dict[Task, int] = {"pairwise": 2, "listwise": 20}


class Protocol(Settings):
    """What the models may learn from."""

    split: Literal["user", "time", "given"] = "user"
    """`user` is leave-one-out. `time` holds out the latest fifth of all interactions. `given` takes
    the source's own parts and fixed candidates."""
    ties: Literal["auto", "group", "shuffle"] = "auto"
    """Whether a user's events with one timestamp are held out together, or ordered by `data_seed`.
    `auto` is `shuffle` for a source with `download`, and otherwise `group`."""
    cases: Limit = None
    """Maximum number of interactions to train and validate on, for few-shot experiments."""
    new_items: Dropout = 0.0
    """Fraction of cold-start items, which are kept from training and are all test candidates."""
    graph: Literal["real", "scrambled", "none"] = "real"
    """The knowledge graph to use. `scrambled` gives each item another item's attributes."""


class Evaluation(Settings):
    """How models are scored."""

    split: Literal["test", "validation"] = "test"
    """The split that is scored. Use `validation` while you tune hyperparameters."""
    negatives: Literal["uniform", "popular"] = "uniform"
    """How negatives are sampled. `popular` is in proportion to their training interactions."""
    seeds: PositiveInt = 1
    """How many seeds to train with, from `seed` on."""
    catalogue: bool | Literal["auto"] = "auto"
    """Whether to rank the whole catalogue. `auto` does on your own data, for 10,000 instances."""
    train_on_validation: list[Name] = []
    """The scoring models that are trained again with the validation targets before the test."""
    hint_instances: Limit = 2000
    """How many instances `hint_quality.csv` is measured on."""


class Experiment(Settings):
    """Points, each of which is the main run with `changes`, and then with changes of its own."""

    title: str = ""
    """Title of the experiment's figure."""
    models: Annotated[list[Name], Field(min_length=1)] | None = None
    """The models of each point. By default, the main run's."""
    changes: dict[str, Any] = {}
    """Config overrides that apply to all points."""
    variants: dict[str, dict[str, Any] | None] = {}
    """Each variant's name with its config overrides. null drops a variant."""
    sweep: dict[str, list[Any]] = {}
    """Each dotted config key with the values to sweep. TASK in a key stands for each task."""
    search: dict[Name, SearchSpace] = {}
    """Each model's name with its dotted keys. Each key has a list of values, or a range."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """How many settings `search` draws at random for each model. By default, the whole grid."""
    search_seed: Seed = 0
    """Random seed of those draws."""

    @model_validator(mode="after")
    def _require_points(self) -> Self:
        has_variants = any(variant is not None for variant in self.variants.values())
        has_points = has_variants or any(self.sweep.values())
        if not has_points and not self.search:
            raise ValueError("give variants, a sweep with values, or a search")
        if self.search and (has_points or self.models):
            raise ValueError("a search names its own models, and takes no variants or sweep")
        if self.trials and not self.search:
            raise ValueError("trials needs a search")
        return self
